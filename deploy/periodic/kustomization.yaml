apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -periodic
resources: [../monthly]
components: [../common]
configMapGenerator:
  - { name: riskscale, files: [job.toml] }
