# Scrape the console's /metrics as the job "octopacs". docs/operations.md explains each alarm.
groups:
  - name: octopacs
    rules:
      - alert: OctopacsConsoleDown
        expr: up{job="octopacs"} == 0 or absent(up{job="octopacs"})
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The console does not answer, so no other alert can fire."}

      - alert: OctopacsDatabaseDown
        expr: octopacs_database_up == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The database does not answer, so scans are refused."}

      - alert: OctopacsHeldUp
        expr: octopacs_alarm{name=~"role|queue|delivery|disk|ledger|broker|damaged"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The alarm {{ $labels.name }} is raised: run `octopacs status`."}

      - alert: OctopacsNeedsAttention
        expr: octopacs_alarm{name!~"role|queue|delivery|disk|ledger|broker|damaged"} == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The alarm {{ $labels.name }} is raised: run `octopacs status`."}

      - alert: OctopacsSlow
        expr: octopacs_turnaround_seconds{statistic="p95"} > 900
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "One result in twenty takes over 15 minutes: see `octopacs audit turnaround`."}

      - alert: OctopacsSenderQuiet
        expr: octopacs_sender_quiet == 1
        for: 4h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.sender }} has been silent for longer than usual: see `octopacs audit senders`."}

      - alert: OctopacsDrift
        expr: octopacs_drifting_devices > 0
        for: 1d
        labels: {severity: warning}
        annotations: {summary: "A device's rates have changed this month: see `octopacs audit drift`."}

      - alert: OctopacsTrailShrank
        expr: resets(octopacs_trail_events_total[1d]) > 0
        labels: {severity: critical}
        annotations: {summary: "The trail is shorter than it was: a backup was restored, or events were removed."}
