# Prometheus alert rules. MmgateDown expects the scrape job to be called mmgate.
groups:
  - name: mmgate
    rules:
      - alert: MmgateDown
        expr: up{job="mmgate"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The gateway does not answer. Look at journalctl -u mmgate."
      - alert: MmgatePoolDown
        expr: sum by (instance, pool) (mmgate_backend_up * (1 - mmgate_backend_drained)) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} has no usable backend. Run mmgate doctor."
      - alert: MmgateBackendDown
        expr: mmgate_backend_up == 0 and mmgate_backend_drained == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.backend }} is down. mmgate backend ls says why."
      - alert: MmgateNoDestination
        expr: rate(mmgate_refused_total{reason="no_backend"}[5m]) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Clients reach neither a backend nor Telegram. Run mmgate doctor."
      - alert: MmgateFull
        expr: rate(mmgate_refused_total{reason=~"too_many_connections|too_many_flows|scan_busy|replay_full|memory"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients are refused with {{ $labels.reason }}. Raise that bound under [limits]."
      - alert: MmgateDescriptors
        expr: process_open_fds / process_max_fds > 0.9 and on (instance) mmgate_build_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Nine tenths of the descriptors are in use. Raise LimitNOFILE."
      - alert: MmgateStoreFailing
        expr: mmgate_store_ok == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Usage is kept in memory alone, and changes are refused. Look at the disk and the log."
      - alert: MmgateUserFileBroken
        expr: mmgate_user_files_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A user file cannot be read, so its last good users are served. The log names the line."
      - alert: MmgateReloadRefused
        expr: increase(mmgate_reloads_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A reload was refused, and the old config is in force. Run mmgate check."
      - alert: MmgateAdTagOff
        expr: mmgate_ad_tag_off == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients go direct, without the ad tag ({{ $labels.reason }}). The log has the fix."
      - alert: MmgateFleetLost
        expr: mmgate_fleet_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Redis cannot be reached, so this edge counts alone and refuses changes. Run mmgate fleet status."
      - alert: MmgateRoutingRemoved
        expr: increase(mmgate_routing_repairs_total[1h]) > 3
        labels: {severity: warning}
        annotations:
          summary: "Something keeps deleting the gateway's routing rules. Look for a firewall or a network manager."
      - alert: MmgatePanic
        expr: increase(mmgate_panics_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "A bug ended a connection. Please report the trace in the log."
