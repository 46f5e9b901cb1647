# Who may connect to what. Other namespaces are let in by a label on the namespace:
#   keyring-authz/gateway=true     may send Checks to the nodes
#   keyring-authz/admin=true       may call the control plane
#   keyring-authz/monitoring=true  may scrape metrics
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz-node
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: authz-node}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 9001}]
    from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: authz-envoy}
    - podSelector:
        matchLabels: {app.kubernetes.io/name: authz-canary}
    - namespaceSelector:
        matchLabels: {keyring-authz/gateway: "true"}
  - ports: [{port: 9002}]
    from:
    - namespaceSelector:
        matchLabels: {keyring-authz/monitoring: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz-control
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: authz-control}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 8700}]
    from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: authz-node}
    - podSelector:
        matchLabels: {app.kubernetes.io/name: authz-canary}
    - namespaceSelector:
        matchLabels: {keyring-authz/admin: "true"}
    - namespaceSelector:
        matchLabels: {keyring-authz/monitoring: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz-envoy
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: authz-envoy}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 8080}]
  - ports: [{port: 9902}]
    from:
    - namespaceSelector:
        matchLabels: {keyring-authz/monitoring: "true"}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: authz-canary
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: authz-canary}
  policyTypes: [Ingress]
  ingress:
  - ports: [{port: 9003}]
    from:
    - namespaceSelector:
        matchLabels: {keyring-authz/monitoring: "true"}
