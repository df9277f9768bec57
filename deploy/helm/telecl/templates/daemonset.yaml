{{- $usual := dict "nvidia" "nvidia.com/gpu" "amd" "amd.com/gpu" "intel" "gpu.intel.com/i915" }}
{{- $device := .Values.deviceResource | default (get $usual .Values.driver) }}
{{- $resources := deepCopy .Values.resources }}
{{- $tolerations := .Values.tolerations }}
{{- if $device }}
{{- $resources = merge $resources (dict "limits" (dict $device (int .Values.deviceCount))) }}
{{- $tolerations = append $tolerations (dict "key" $device "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "telecl.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "telecl.selector" . | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: {{ .Values.maxUnavailable }}
  # This gives DNS time to learn of a new server before the next old one is stopped.
  minReadySeconds: 10
  template:
    metadata:
      labels:
        {{- include "telecl.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include (print .Template.BasePath "/config.yaml") . | sha256sum }}
        {{- merge (deepCopy .Values.podAnnotations) (dict "prometheus.io/scrape" "true" "prometheus.io/port" "7464") | toYaml | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # SIGTERM starts the drain.
      terminationGracePeriodSeconds: {{ add .Values.drainSeconds 10 }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson $tolerations }}
      securityContext:
        runAsUser: 7463
        runAsGroup: 7463
        fsGroup: 7463
        supplementalGroups: {{ toJson .Values.supplementalGroups }}
        seccompProfile: {type: RuntimeDefault}
      {{- if .Values.nodeSocket.enabled }}
      initContainers:
        # The kubelet creates the socket's folder as root, so it must be handed to the server's user.
        - name: own-socket-folder
          {{- include "telecl.image" . | nindent 10 }}
          command: [chown, "7463:7463", /run/telecl]
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN]}
          volumeMounts:
            - {name: socket, mountPath: /run/telecl}
      {{- end }}
      containers:
        - name: telecld
          {{- include "telecl.image" . | nindent 10 }}
          args:
            - serve
            - --label=node=$(NODE)
            {{- range $key, $value := .Values.labels }}
            - {{ printf "--label=%s=%v" $key $value | quote }}
            {{- end }}
          env:
            - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: TELECLD_CONFIG, value: /etc/telecl/telecld.toml}
            {{- if not (hasKey .Values.settings "move_on_drain") }}
            # An image of release 0.1.0 would refuse this as a key of the file.
            - {name: TELECLD_MOVE_ON_DRAIN, value: "true"}
            {{- end }}
          ports:
            - {name: telecl, containerPort: 7463}
            - {name: metrics, containerPort: 7464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{ toJson $resources }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/telecl, readOnly: true}
            - {name: farm, mountPath: /etc/telecl-farm, readOnly: true}
            - {name: state, mountPath: /var/lib/telecl}
            {{- if .Values.nodeSocket.enabled }}
            - {name: socket, mountPath: /run/telecl}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ quote .Release.Name }}}}
        - {name: farm, secret: {secretName: {{ quote .Values.secretName }}, defaultMode: 0440}}
        - {name: state, emptyDir: {}}
        {{- if .Values.nodeSocket.enabled }}
        - {name: socket, hostPath: {path: {{ quote .Values.nodeSocket.hostPath }}, type: DirectoryOrCreate}}
        {{- end }}
