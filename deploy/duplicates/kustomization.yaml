apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -duplicates
resources: [../monthly]
components: [../common]
configMapGenerator:
  - { name: riskscale, files: [job.toml] }
patches:
  - target: { kind: CronJob }
    patch: |
      - op: replace
        path: /spec/jobTemplate/spec/template/spec/containers/0/args
        value: [duplicates, --since, $(AUDITS)]
      - op: replace
        path: /spec/jobTemplate/spec/template/spec/containers/0/env/0
        value: { name: AUDITS, value: "s3://YOUR-BUCKET/duplicates" }
