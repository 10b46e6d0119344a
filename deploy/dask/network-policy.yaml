# Whoever reaches a scheduler or a worker can run code on it, so only the cluster's own Pods may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: riskscale-cluster
spec:
  podSelector: &cluster
    matchLabels: { dask.org/cluster-name: riskscale-cluster }
  policyTypes: [Ingress, Egress]
  ingress: [{ from: [{ podSelector: *cluster }] }]
  egress: [{ to: [{ podSelector: *cluster }] }]
