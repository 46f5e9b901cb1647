apiVersion: apps/v1
kind: Deployment
metadata:
  name: authz-envoy
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: authz-envoy}
  template:
    metadata:
      labels: {app.kubernetes.io/name: authz-envoy}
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
      topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: authz-envoy}
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: authz-envoy}
      containers:
      - name: envoy
        image: envoyproxy/envoy:v1.40.2
        command: [envoy, --config-path, /etc/envoy/envoy.yaml]
        args: [--disable-hot-restart, --concurrency, "2", --drain-strategy, immediate]
        resources:
          requests: {cpu: 250m, memory: 256Mi}
          limits: {memory: 512Mi}
        ports:
        - {name: http, containerPort: 8080}
        - {name: probes, containerPort: 9902}
        livenessProbe:
          tcpSocket: {port: probes}
          initialDelaySeconds: 30
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /ready, port: probes}
          periodSeconds: 2
          timeoutSeconds: 2
        # Envoy exits at once on SIGTERM, so first have it ask its clients to go elsewhere.
        lifecycle:
          preStop:
            exec:
              command:
              - bash
              - -c
              - |
                exec 3<>/dev/tcp/127.0.0.1/9901
                printf 'POST /healthcheck/fail HTTP/1.1\r\nhost: admin\r\n\r\n' >&3
                exec sleep 20
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: config, mountPath: /etc/envoy, readOnly: true}
      volumes:
      - name: config
        configMap: {name: authz-envoy}
---
apiVersion: v1
kind: Service
metadata:
  name: authz-envoy
spec:
  selector: {app.kubernetes.io/name: authz-envoy}
  ports:
  - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: authz-envoy
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: authz-envoy}
