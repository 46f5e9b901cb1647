# What Envoy shows the nodes under mutual TLS.
resources:
- "@type": type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret
  name: client-certificate
  tls_certificate:
    certificate_chain: {filename: /etc/authz/tls/tls.crt}
    private_key: {filename: /etc/authz/tls/tls.key}
    watched_directory: {path: /etc/authz/tls}
