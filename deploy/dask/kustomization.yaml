apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [daskjob.yaml, network-policy.yaml]
components: [../common]
configMapGenerator:
  - { name: riskscale-cluster, files: [job.toml] }
configurations: [references.yaml]
