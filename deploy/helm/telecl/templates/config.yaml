{{- include "telecl.check" . }}
{{- $listen := list (print .Values.listenAddress ":7463") }}
{{- if .Values.nodeSocket.enabled }}
{{- $listen = append $listen "unix:/run/telecl/telecld.sock" }}
{{- end }}
{{- $own := dict "listen" $listen "metrics_listen" (print .Values.listenAddress ":7464") "log_format" "json" "drain_for" (printf "%ds" (int .Values.drainSeconds)) "authority" "/etc/telecl-farm/authority.pem" "deny_list" "/etc/telecl-farm/deny-list" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "telecl.metadata" . | nindent 2 }}
data:
  telecld.toml: |
    version = 1
    {{- mergeOverwrite $own .Values.settings | toToml | nindent 4 }}
