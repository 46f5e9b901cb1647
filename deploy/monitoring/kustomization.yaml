# For the Prometheus Operator, and a Grafana that loads dashboards from labelled ConfigMaps.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: authz
resources:
- pod-monitors.yaml
- alerts.yaml
configMapGenerator:
- name: authz-dashboard
  files: [authz.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
