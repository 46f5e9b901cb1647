# Stands in for your API. It answers with the request that reached it.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: upstream
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: upstream}
  template:
    metadata:
      labels: {app.kubernetes.io/name: upstream}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: echo
        image: keyring-authz
        command: [python, -m, authz.demo.upstream, "0.0.0.0:8080"]
        resources:
          requests: {cpu: 50m, memory: 64Mi}
          limits: {memory: 128Mi}
        ports:
        - {name: http, containerPort: 8080}
        readinessProbe:
          httpGet: {path: /, port: http}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: upstream
spec:
  selector: {app.kubernetes.io/name: upstream}
  ports:
  - {name: http, port: 8080, targetPort: http}
---
# An upstream believes the x-authz-* headers, so only Envoy may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: upstream
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: upstream}
  policyTypes: [Ingress]
  ingress:
  - from:
    - podSelector:
        matchLabels: {app.kubernetes.io/name: authz-envoy}
