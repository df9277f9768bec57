# Renders an animation with the demo's ray tracer, one frame for each index. It needs a Secret `telecl-invite`
# with the key `url`.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: frames
spec:
  # Add a storageClassName if the default class cannot be shared between nodes.
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: render
spec:
  completionMode: Indexed
  completions: 24
  parallelism: 4
  # A frame that gets no device, or no server to go on with, fails, and is rendered again.
  backoffLimitPerIndex: 4
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      securityContext: {fsGroup: 1000}
      containers:
        - name: render
          image: telecl-demo:0.2.0
          command:
            - sh
            - -ec
            - |
              frame=/frames/$(printf %02d "$JOB_COMPLETION_INDEX").png
              raytrace "$frame.part" --frame "$JOB_COMPLETION_INDEX" --frames 24 --width 640
              mv "$frame.part" "$frame"
          env:
            - {name: TELECL_SERVERS, valueFrom: {secretKeyRef: {name: telecl-invite, key: url}}}
            - {name: TELECL_DEVICES, value: "1"}
            - {name: TELECL_REQUIRE, value: "1"}
            - {name: TELECL_JOB, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: TELECL_CHECKPOINT, value: 10s}
          volumeMounts:
            - {name: frames, mountPath: /frames}
      volumes:
        - {name: frames, persistentVolumeClaim: {claimName: frames}}
