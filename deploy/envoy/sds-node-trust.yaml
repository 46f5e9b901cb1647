# What Envoy demands of a node under mutual TLS.
resources:
- "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: node-trust
  validation_context:
    trusted_ca: {filename: /etc/authz/tls/ca.crt}
    watched_directory: {path: /etc/authz/tls}
    match_typed_subject_alt_names:
    - san_type: DNS
      matcher: {exact: authz-node}
