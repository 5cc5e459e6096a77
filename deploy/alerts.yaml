# Prometheus rules for agents scraped as the job `davit`. docs/tasks/runbook.md has a section for each.
groups:
  - name: davit
    rules:
      - alert: DavitAgentDown
        expr: up{job="davit"} == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The agent at {{ $labels.instance }} cannot be scraped."}
      - alert: DavitNodeDown
        expr: |
          davit_node_answering == 0
            unless ignoring(status) davit_node_status{status=~"offline|removing"}
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Node {{ $labels.node }} at {{ $labels.instance }} does not answer."}
      - alert: DavitNodeCrashing
        expr: increase(davit_node_crashes_total[15m]) > 2
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} at {{ $labels.instance }} keeps crashing."}
      - alert: DavitDriveLost
        expr: davit_drive_status{status=~"missing|failed"}
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.device }} at {{ $labels.instance }} is {{ $labels.status }}."}
      - alert: DavitDriveFilling
        expr: davit_drive_free_bytes / davit_drive_capacity_bytes < 0.15
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} at {{ $labels.instance }} is over 85 % full."}
      - alert: DavitDriveFull
        expr: davit_drive_free_bytes / davit_drive_capacity_bytes < 0.03
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.device }} at {{ $labels.instance }} is over 97 % full."}
      - alert: DavitDriveUnhealthy
        expr: |
          davit_drive_warnings > 0
            or davit_drive_wear_percent >= 90
            or increase(davit_drive_media_errors_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.device }} at {{ $labels.instance }} reports wear or faults."}
      - alert: DavitVolumeLocked
        expr: davit_volume_status{status="locked"}
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Volume {{ $labels.volume }} at {{ $labels.instance }} lacks its key."}
      - alert: DavitDataDamaged
        expr: davit_volume_damaged_bytes > 0 or davit_snapshot_damaged_bytes > 0
        labels: {severity: critical}
        annotations: {summary: "Blocks of volume {{ $labels.volume }} or its snapshot are damaged."}
      - alert: DavitVolumeErrors
        expr: increase(davit_volume_errors_total[5m]) > 0
        labels: {severity: critical}
        annotations: {summary: "Requests to volume {{ $labels.volume }} fail."}
      - alert: DavitVolumeSlow
        expr: histogram_quantile(0.99, rate(davit_volume_latency_seconds_bucket{operation!="other"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One request in a hundred to volume {{ $labels.volume }} takes over 100 ms."}
      - alert: DavitClientsRefused
        expr: increase(davit_node_refused_clients_total[10m]) > 0
        labels: {severity: warning}
        annotations: {summary: "Node {{ $labels.node }} is at its limit of clients."}
      - alert: DavitStateFolderFull
        expr: davit_host_state_free_bytes < 100e6
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The state folder at {{ $labels.instance }} has under 100 MB left."}
      - alert: DavitKeysNotExported
        expr: davit_host_unexported_keys > 0
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "Losing the system disk at {{ $labels.instance }} would lose its encrypted volumes."}
      - alert: DavitVaultFailing
        expr: davit_host_vault_failing == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Vault does not serve the agent at {{ $labels.instance }}."}
      - alert: DavitCertificateUnusable
        expr: davit_api_tls_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The agent at {{ $labels.instance }} cannot use its new TLS files."}
      - alert: DavitConnectionsRefused
        expr: increase(davit_api_refused_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "The agent at {{ $labels.instance }} is at its limit of connections."}
  # For the controller, scraped at https://POD:9443/metrics with a Kubernetes token.
  - name: davit-controller
    rules:
      - alert: DavitReplicationLagging
        expr: davit_replication_lag_seconds > 2 * davit_replication_interval_seconds + 300
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The target of slot {{ $labels.slot }} is {{ $value | humanizeDuration }} behind."}
