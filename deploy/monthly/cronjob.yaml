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
      # A Pod that cannot start would wait for ever, and hold back every later month's Job.
      activeDeadlineSeconds: 604800 # A week, for all tries together.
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
            runAsUser: 10001
            runAsGroup: 10001 # containerd would give the group root, whatever the image says.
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
                  job=(riskscale "$@" --config /etc/riskscale/job.toml --out "$AUDITS/$folder")
                  [[ $PUSHGATEWAY ]] || exec "${job[@]}"

                  # Only this shell gets an eviction's signal, so it passes that on.
                  trap 'kill $!; wait $!; exit $?' TERM
                  "${job[@]}" &
                  status=0
                  wait $! || status=$?
                  trap - TERM
                  # A failed gate, status 3, leaves a result too. A failed push ends with 1, for another try.
                  if ((status == 0 || status == 3)); then
                    python /opt/riskscale/bin/push_metrics.py "$AUDITS/$folder" "${PUSHGATEWAY%/}/metrics/job/riskscale-$1"
                  fi
                  exit $status
                - bash
              args: [audit]
              env:
                - { name: AUDITS, value: "s3://YOUR-BUCKET/periodic" }
                # Where to push metrics.prom, such as http://pushgateway.monitoring:9091. Apply ../monitoring too.
                - { name: PUSHGATEWAY, value: "" }
                - name: JOB_NAME
                  valueFrom: { fieldRef: { fieldPath: "metadata.labels['batch.kubernetes.io/job-name']" } }
                # On some nodes, Dask would count the cores of the node.
                - { name: DASK_RISKSCALE__THREADS, valueFrom: { resourceFieldRef: { resource: requests.cpu } } }
              envFrom: [{ secretRef: { name: riskscale-storage } }]
              resources: # Each core gets a thread. Allow 1 GiB for each, and 2 GiB more for up to 400,000 probes.
                requests: { ephemeral-storage: 1Gi } # Kubernetes also requests what the limits allow.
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
