apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
nameSuffix: -train
resources: [../job]
components: [../common]
configMapGenerator:
  - { name: riskscale, files: [job.toml] }
patches:
  - target: { kind: Job }
    patch: |
      - op: replace
        path: /spec/template/spec/containers/0/args
        value: [tbt, train, --config, /etc/riskscale/job.toml]
