# Each Secret has tls.crt, tls.key and ca.crt. None is mounted by subPath, so renewals arrive.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: authz-control
spec:
  template:
    spec:
      containers:
      - name: control
        env:
        - {name: AUTHZ_TLS_CERT_FILE, value: /etc/authz/tls/tls.crt}
        - {name: AUTHZ_TLS_KEY_FILE, value: /etc/authz/tls/tls.key}
        startupProbe:
          httpGet: {scheme: HTTPS}
        livenessProbe:
          httpGet: {scheme: HTTPS}
        readinessProbe:
          httpGet: {scheme: HTTPS}
        volumeMounts:
        - {name: tls, mountPath: /etc/authz/tls, readOnly: true}
      volumes:
      - name: tls
        secret: {secretName: authz-control-tls, defaultMode: 0440}
---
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
        - {name: AUTHZ_CONTROL_URL, value: "https://authz-control:8700"}
        - {name: AUTHZ_CONTROL_CA_FILE, value: /etc/authz/tls/ca.crt}
        - {name: AUTHZ_TLS_CERT_FILE, value: /etc/authz/tls/tls.crt}
        - {name: AUTHZ_TLS_KEY_FILE, value: /etc/authz/tls/tls.key}
        - {name: AUTHZ_TLS_CLIENT_CA_FILE, value: /etc/authz/tls/ca.crt}
        volumeMounts:
        - {name: tls, mountPath: /etc/authz/tls, readOnly: true}
      volumes:
      - name: tls
        secret: {secretName: authz-node-tls, defaultMode: 0440}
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
        - {name: AUTHZ_CONTROL_URL, value: "https://authz-control:8700"}
        - {name: AUTHZ_CONTROL_CA_FILE, value: /etc/authz/tls/ca.crt}
        - {name: AUTHZ_NODE_CA_FILE, value: /etc/authz/tls/ca.crt}
        - {name: AUTHZ_NODE_SERVER_NAME, value: authz-node}
        - {name: AUTHZ_CLIENT_CERT_FILE, value: /etc/authz/tls/tls.crt}
        - {name: AUTHZ_CLIENT_KEY_FILE, value: /etc/authz/tls/tls.key}
        volumeMounts:
        - {name: tls, mountPath: /etc/authz/tls, readOnly: true}
      volumes:
      - name: tls
        secret: {secretName: authz-client-tls, defaultMode: 0440}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: authz-envoy
spec:
  template:
    spec:
      containers:
      - name: envoy
        # Switches on the config's mutual TLS lines, so that there is one config to maintain.
        command:
        - sh
        - -c
        - sed 's/#mtls //' /etc/envoy/envoy.yaml >/tmp/envoy.yaml && exec envoy -c /tmp/envoy.yaml "$@"
        - envoy
        volumeMounts:
        - {name: tls, mountPath: /etc/authz/tls, readOnly: true}
        - {name: tmp, mountPath: /tmp}
      volumes:
      - name: tls
        secret: {secretName: authz-client-tls, defaultMode: 0440}
      - name: tmp
        emptyDir: {}
