# Prometheus's rules. List this file in its rule_files, or put the groups into the spec of a PrometheusRule.
groups:
  - name: riskscale
    rules:
      - alert: RiskscaleGateFailed
        expr: riskscale_gate_passed == 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} failed the gate {{ $labels.gate }}. See report.html in its latest folder."

      # The longest month has 31 days, and a Job has 7 more before its deadline.
      # Add an absent() for each job that must report, such as riskscale-duplicates.
      - alert: RiskscaleAuditOverdue
        expr: |
          time() - riskscale_finished_timestamp_seconds > 38 * 24 * 3600
          or absent(riskscale_finished_timestamp_seconds{job="riskscale-audit"})
        for: 1h # A scrape or two may fail.
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} has reported no result from the last 38 days. See its Jobs."
