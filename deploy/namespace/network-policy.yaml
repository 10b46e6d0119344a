apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: storage-only
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  egress:
    - ports: # DNS
        - { protocol: UDP, port: 53 }
        - { protocol: TCP, port: 53 }
    - ports: # S3 and MinIO. Add a "to" with the addresses of your store.
        - { protocol: TCP, port: 443 }
        - { protocol: TCP, port: 9000 }
