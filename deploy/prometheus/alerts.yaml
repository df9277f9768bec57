# Alert rules for servers that Prometheus scrapes under the job name `telecl`.
groups:
  - name: telecl
    rules:
      - alert: TeleclServerDown
        expr: up{job="telecl"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Run `telecld doctor` there."
      - alert: TeleclSessionsFailing
        expr: |
          sum by (instance) (increase(telecl_sessions_failed_total[15m]))
            > clamp_min(0.25 * sum by (instance) (increase(telecl_sessions_started_total[15m])), 3)
        labels: {severity: warning}
        annotations:
          summary: "Over a quarter of the sessions on {{ $labels.instance }} fail. Its log says why."
      - alert: TeleclMemoryNearlyFull
        expr: |
          sum by (instance, device) (telecl_memory_bytes)
            / on (instance, device) telecl_device_memory_capacity_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} of {{ $labels.instance }} has under 5% of its memory free."
      - alert: TeleclClientsWaiting
        expr: sum(telecl_waiting_clients) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clients keep waiting for a device. Add servers, or raise max_device_sessions."
      - alert: TeleclCredentialsRefused
        expr: increase(telecl_refusals_total{reason="credential"}[10m]) > 20
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} refuses many credentials. An invite may have expired."
