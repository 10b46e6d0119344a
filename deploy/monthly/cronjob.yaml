apiVersion: batch/v1
kind: CronJob
metadata:
  name: riskscale
spec:
  schedule: "0 2 1 * *"
  timeZone: Etc/UTC
  concurrencyPolicy: Forbid # Each audit is judged against those before it.
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: 4
      podFailurePolicy:
        rules:
          - action: Ignore # An eviction is not the job's fault.
            onPodConditions: [{ type: DisruptionTarget, status: "True" }]
          - action: FailJob # Bad input, or a failed gate: another try would end the same way.
            onExitCodes: { operator: In, values: [2, 3] }
      template:
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile: { type: RuntimeDefault }
          containers:
            - name: riskscale
              image: riskscale
              command:
                - bash
                - -ec
                - |
                  # The name of a scheduled Job ends in its minute since the epoch. The clock would send a
                  # retry to another folder. Any other Job gives the folder its own name.
                  folder=$JOB_NAME
                  if [[ $JOB_NAME =~ -(periodic|duplicates)-([0-9]{8})$ ]]; then
                    TZ=UTC printf -v folder '%(%Y-%m-%dT%H%MZ)T' $((BASH_REMATCH[2] * 60))
                  fi
                  exec riskscale "$@" --config /etc/riskscale/job.toml --out "$AUDITS/$folder"
                - bash
              args: [audit]
              env:
                - { name: AUDITS, value: "s3://YOUR-BUCKET/periodic" }
                - name: JOB_NAME
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
              envFrom: [{ secretRef: { name: riskscale-storage } }]
              resources: # The CPU limit sets the number of threads. Allow 1 GiB for each, and 2 GiB more.
                requests: { cpu: 4, memory: 6Gi, ephemeral-storage: 1Gi }
                limits: { cpu: 4, memory: 6Gi }
              securityContext:
                allowPrivilegeEscalation: false
                readOnlyRootFilesystem: true
                capabilities: { drop: [ALL] }
              volumeMounts:
                - { name: job, mountPath: /etc/riskscale, readOnly: true }
                - { name: tmp, mountPath: /tmp }
          volumes:
            - { name: job, configMap: { name: riskscale } }
            - { name: tmp, emptyDir: {} }
