# alerts.yaml is for Prometheus, and not for Kubernetes.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: riskscale
resources: [network-policy.yaml]
