apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: authz-control
spec:
  template:
    spec:
      initContainers:
      - name: init
        env:
        - {name: AUTHZ_DATABASE_FILE, value: /etc/authz/database/url}
        volumeMounts:
        - {name: database, mountPath: /etc/authz/database, readOnly: true}
      containers:
      - name: control
        env:
        - {name: AUTHZ_DATABASE_FILE, value: /etc/authz/database/url}
        - {name: AUTHZ_REQUIRE_QUORUM, value: "true"}
        volumeMounts:
        - {name: database, mountPath: /etc/authz/database, readOnly: true}
      volumes:
      # Every key of this Secret is mounted, so `url` can name a CA file beside it.
      - name: database
        secret: {secretName: authz-database, defaultMode: 0440}
