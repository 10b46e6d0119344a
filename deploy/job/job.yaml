apiVersion: batch/v1
kind: Job
metadata:
  name: riskscale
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
          args: [audit, --config, /etc/riskscale/job.toml]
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
