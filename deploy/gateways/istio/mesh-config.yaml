# Merge into the values of the istiod chart, or into the spec of an IstioOperator.
meshConfig:
  extensionProviders:
  - name: keyring-authz
    envoyExtAuthzGrpc:
      service: authz-node.authz.svc.cluster.local
      port: 9001
      # The default is ten minutes.
      timeout: 1s
      failOpen: false
      statusOnError: "503"
