apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
namespace: riskscale
images:
  - name: riskscale
    newName: YOUR-REGISTRY/riskscale
    newTag: YOUR-TAG
labels:
  - pairs: { app.kubernetes.io/name: riskscale }
    includeTemplates: true
