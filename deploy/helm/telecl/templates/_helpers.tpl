{{- define "telecl.selector" -}}
app.kubernetes.io/name: telecl
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "telecl.metadata" -}}
name: {{ .Release.Name }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "telecl.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "telecl.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default (printf "%s-%s" .Chart.AppVersion .Values.driver)) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* Refuses unknown keys, given a path, a map, and the keys that the map may have. The schema could refuse a key too, but its error would not list the known ones. */}}
{{- define "telecl.checkKeys" -}}
{{- $known := index . 2 | splitList " " }}
{{- range $key := keys (index . 1) }}
{{- if not (has $key $known) }}
{{- fail (printf "there is no value `%s%s`. There are: %s" (index $ 0) $key (join ", " $known)) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "telecl.check" -}}
{{- include "telecl.checkKeys" (list "" (omit .Values "global" "enabled") "driver deviceCount deviceResource runtimeClassName supplementalGroups image imagePullSecrets secretName listenAddress drainSeconds maxUnavailable labels settings nodeSocket resources nodeSelector tolerations affinity podAnnotations") }}
{{- include "telecl.checkKeys" (list "image." .Values.image "repository tag pullPolicy") }}
{{- include "telecl.checkKeys" (list "nodeSocket." .Values.nodeSocket "enabled hostPath") }}
{{- include "telecl.checkKeys" (list "settings." .Values.settings "max_sessions max_device_sessions device_memory resume_for move_on_drain cache_size socket_access quota identities users log log_format sandbox_read sandbox_env no_sandbox") }}
{{- end }}
