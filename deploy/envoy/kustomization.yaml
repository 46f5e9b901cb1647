apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The name gets a hash of the content, so an edit rolls the Envoy pods.
configMapGenerator:
- name: authz-envoy
  files: [envoy.yaml, sds-client-certificate.yaml, sds-node-trust.yaml]
