# Sends every request at the ingress gateway to the nodes, whose `routes` say what it needs.
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: keyring-authz, namespace: istio-system}
spec:
  selector:
    matchLabels: {istio: ingressgateway}
  action: CUSTOM
  provider: {name: keyring-authz}
  rules:
  - {}
