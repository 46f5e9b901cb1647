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
        - {name: AUTHZ_DATABASE, value: "sqlite:////var/lib/authz/database/authz.db"}
        volumeMounts:
        - {name: database, mountPath: /var/lib/authz/database}
      containers:
      - name: control
        env:
        - {name: AUTHZ_DATABASE, value: "sqlite:////var/lib/authz/database/authz.db"}
        volumeMounts:
        - {name: database, mountPath: /var/lib/authz/database}
