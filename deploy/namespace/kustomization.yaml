# Apart from the workloads, so that deleting one of them leaves the namespace and its Secret.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: riskscale
resources: [namespace.yaml, network-policy.yaml]
