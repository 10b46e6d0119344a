apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -audit
resources: [../job]
components: [../common]
configMapGenerator:
  - { name: riskscale, files: [job.toml] }
