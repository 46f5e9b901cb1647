"""API keys for Envoy, with revocation you can prove."""
