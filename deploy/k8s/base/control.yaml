apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: authz-control
spec:
  serviceName: authz-control-pods
  replicas: 1
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: authz-control}
  template:
    metadata:
      labels: {app.kubernetes.io/name: authz-control}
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
          matchLabels: {app.kubernetes.io/name: authz-control}
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels: {app.kubernetes.io/name: authz-control}
      initContainers:
      # Migrates the database and makes sure that the Secret's project and tokens exist.
      - name: init
        image: keyring-authz
        args: [control, init]
        env:
        - name: AUTHZ_PROJECT_ID
          valueFrom:
            secretKeyRef: {name: authz, key: project-id}
        - {name: AUTHZ_ADMIN_TOKEN_FILE, value: /etc/authz/secrets/admin-token}
        - {name: AUTHZ_NODE_TOKEN_FILE, value: /etc/authz/secrets/node-token}
        - {name: AUTHZ_CANARY_TOKEN_FILE, value: /etc/authz/secrets/canary-token}
        - {name: AUTHZ_JOURNAL_DIR, value: /var/lib/authz/journal/entries}
        resources:
          requests: {cpu: 250m, memory: 512Mi}
          limits: {memory: 1Gi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: journal, mountPath: /var/lib/authz/journal}
        - {name: secrets, mountPath: /etc/authz/secrets, readOnly: true}
      containers:
      - name: control
        image: keyring-authz
        args: [control, serve]
        env:
        - {name: AUTHZ_API_LISTEN, value: "0.0.0.0:8700"}
        - {name: AUTHZ_JOURNAL_DIR, value: /var/lib/authz/journal/entries}
        resources:
          requests: {cpu: 250m, memory: 512Mi}
          limits: {memory: 1Gi}
        ports:
        - {name: api, containerPort: 8700}
        startupProbe:
          httpGet: {path: /healthz, port: api}
          periodSeconds: 2
          timeoutSeconds: 2
          failureThreshold: 150
        livenessProbe:
          httpGet: {path: /healthz, port: api}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {path: /readyz, port: api}
          periodSeconds: 5
          timeoutSeconds: 5
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        - {name: journal, mountPath: /var/lib/authz/journal}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: secrets
        secret:
          secretName: authz
          defaultMode: 0440
          items:
          - {key: admin-token, path: admin-token}
          - {key: node-token, path: node-token}
          - {key: canary-token, path: canary-token}
      - name: tmp
        emptyDir: {}
  # The journal undoes a restore of the database, so it must never be restored along with it.
  volumeClaimTemplates:
  - metadata:
      name: journal
    spec:
      accessModes: [ReadWriteOnce]
      resources:
        requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: authz-control
spec:
  selector: {app.kubernetes.io/name: authz-control}
  ports:
  - {name: api, port: 8700, targetPort: api}
---
apiVersion: v1
kind: Service
metadata:
  name: authz-control-pods
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: authz-control}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: authz-control
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: authz-control}
