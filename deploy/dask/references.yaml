# Kustomize adds a hash to the ConfigMap's name, and must be told where a DaskJob uses that name.
nameReference:
  - kind: ConfigMap
    fieldSpecs:
      - { kind: DaskJob, path: spec/job/spec/volumes/configMap/name }
