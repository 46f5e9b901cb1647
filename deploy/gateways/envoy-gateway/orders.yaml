# Envoy Gateway 1.7 or newer. A policy has one set of scopes, so each rule gets its own policy.
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: orders, namespace: shop}
spec:
  parentRefs:
  - {name: api}
  rules:
  - name: read
    matches:
    - method: GET
      path: {type: PathPrefix, value: /orders}
    backendRefs:
    - {name: orders, port: 8080}
  - name: write
    matches:
    - path: {type: PathPrefix, value: /orders}
    backendRefs:
    - {name: orders, port: 8080}
---
# The policy on the whole route is the strict one, so that a rule added later is not left open.
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: orders, namespace: shop}
spec:
  targetRefs:
  - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: orders}
  extAuth:
    grpc:
      backendRefs:
      - {name: authz-node, namespace: authz, port: 9001}
    timeout: 1s
    failOpen: false
    statusOnError: 503
    contextExtensions:
    - {name: scopes, type: Value, value: "write:orders"}
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: SecurityPolicy
metadata: {name: orders-read, namespace: shop}
spec:
  targetRefs:
  - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: orders, sectionName: read}
  extAuth:
    grpc:
      backendRefs:
      - {name: authz-node, namespace: authz, port: 9001}
    timeout: 1s
    failOpen: false
    statusOnError: 503
    contextExtensions:
    - {name: scopes, type: Value, value: "read:orders"}
---
apiVersion: gateway.networking.k8s.io/v1beta1
kind: ReferenceGrant
metadata: {name: shop-policies, namespace: authz}
spec:
  from:
  - {group: gateway.envoyproxy.io, kind: SecurityPolicy, namespace: shop}
  to:
  - {group: "", kind: Service, name: authz-node}
