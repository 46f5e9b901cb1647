"""The ext_authz server, which answers from memory."""
