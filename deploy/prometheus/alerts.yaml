# Alert rules for the metrics of TeleCL servers.
groups:
  - name: telecl
    rules:
      - alert: TeleclServerDown
        expr: up == 0 and on (job, instance) last_over_time(telecl_build_info[1d])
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
      - alert: TeleclWorkersCannotStart
        expr: increase(telecl_refusals_total{reason="worker"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost a device or cannot start workers. Run `telecld doctor` there."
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
