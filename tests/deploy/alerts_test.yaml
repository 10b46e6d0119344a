# For `promtool test rules`. Its clock starts at 0, and a sample counts for five minutes.
rule_files: [../../deploy/monitoring/alerts.yaml]
evaluation_interval: 30m
tests:
  - name: A gate fails, and the next audit passes it
    interval: 30m
    input_series:
      - { series: 'riskscale_gate_passed{job="riskscale-audit",gate="no_drop"}', values: 1 0 1 }
      - { series: 'riskscale_gate_passed{job="riskscale-audit",gate="least_rate"}', values: 1 1 1 }
    alert_rule_test:
      - { alertname: RiskscaleGateFailed, eval_time: 0m, exp_alerts: [] }
      - alertname: RiskscaleGateFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: riskscale-audit, gate: no_drop, severity: warning }
            exp_annotations:
              summary: riskscale-audit failed the gate no_drop. See report.html in its latest folder.
      - { alertname: RiskscaleGateFailed, eval_time: 60m, exp_alerts: [] }

  - name: An audit finishes, and the next one only after 39 days
    interval: 30m
    input_series:
      - { series: 'riskscale_finished_timestamp_seconds{job="riskscale-audit"}', values: 0+0x1871 3369600 }
    alert_rule_test:
      - { alertname: RiskscaleAuditOverdue, eval_time: 38d, exp_alerts: [] }
      - alertname: RiskscaleAuditOverdue
        eval_time: 38d2h
        exp_alerts: &overdue
          - exp_labels: { job: riskscale-audit, severity: warning }
            exp_annotations:
              summary: riskscale-audit has reported no result from the last 38 days. See its Jobs.
      - { alertname: RiskscaleAuditOverdue, eval_time: 39d, exp_alerts: [] }

  - name: The audit's series is lost, while that of the search for duplicates stays
    interval: 30m
    input_series:
      - { series: 'riskscale_finished_timestamp_seconds{job="riskscale-audit"}', values: "0" }
      - { series: 'riskscale_finished_timestamp_seconds{job="riskscale-duplicates"}', values: 0+0x4 }
    alert_rule_test:
      - { alertname: RiskscaleAuditOverdue, eval_time: 30m, exp_alerts: [] }
      - { alertname: RiskscaleAuditOverdue, eval_time: 2h, exp_alerts: *overdue }
