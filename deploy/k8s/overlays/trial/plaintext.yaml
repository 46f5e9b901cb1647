apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: authz-node
spec:
  template:
    spec:
      containers:
      - name: node
        env:
        - {name: AUTHZ_CONTROL_URL, value: "http://authz-control:8700"}
        - {name: AUTHZ_ALLOW_PLAINTEXT, value: "true"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: authz-canary
spec:
  template:
    spec:
      containers:
      - name: canary
        env:
        - {name: AUTHZ_CONTROL_URL, value: "http://authz-control:8700"}
        - {name: AUTHZ_ALLOW_PLAINTEXT, value: "true"}
