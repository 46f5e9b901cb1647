apiVersion: apps/v1
kind: Deployment
metadata:
  name: authz-canary
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/name: authz-canary}
  template:
    metadata:
      labels: {app.kubernetes.io/name: authz-canary}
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
      - name: canary
        image: keyring-authz
        args: [canary, --continuous]
        env:
        - name: AUTHZ_PROJECT_ID
          valueFrom:
            secretKeyRef: {name: authz, key: project-id}
        - {name: AUTHZ_TOKEN_FILE, value: /etc/authz/secrets/canary-token}
        - {name: AUTHZ_METRICS_LISTEN, value: "0.0.0.0:9003"}
        resources:
          requests: {cpu: 50m, memory: 128Mi}
          limits: {memory: 256Mi}
        ports:
        - {name: metrics, containerPort: 9003}
        readinessProbe:
          httpGet: {path: /metrics, port: metrics}
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: secrets, mountPath: /etc/authz/secrets, readOnly: true}
      volumes:
      - name: secrets
        secret:
          secretName: authz
          defaultMode: 0440
          items:
          - {key: canary-token, path: canary-token}
