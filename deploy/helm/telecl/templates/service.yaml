# Headless, so that its name gives each server's own address and clients choose among them.
apiVersion: v1
kind: Service
metadata:
  {{- include "telecl.metadata" . | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "telecl.selector" . | nindent 4 }}
  ports:
    - {name: telecl, port: 7463}
    - {name: metrics, port: 7464}
