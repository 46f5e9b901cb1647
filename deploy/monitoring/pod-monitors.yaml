# Pods, not Services: an unready node is the one that most needs watching.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: authz
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: In, values: [authz-node, authz-canary]}
  podMetricsEndpoints:
  # The ageing alert has about a minute to act in, so scrape often.
  - {port: metrics, interval: 10s}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: authz-control
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: authz-control}
  podMetricsEndpoints:
  # For the trial overlay, which has no TLS, drop `scheme` and `tlsConfig`.
  - port: api
    interval: 30s
    scheme: https
    tlsConfig:
      serverName: authz-control
      ca:
        secret: {name: authz-control-tls, key: ca.crt}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: authz-envoy
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {app.kubernetes.io/name: authz-envoy}
  podMetricsEndpoints:
  - {port: probes, path: /stats/prometheus, interval: 30s}
