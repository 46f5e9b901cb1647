# Istio cannot tell a node what a route needs, so add this to the nodes' config file.
# The first match wins, and a request that matches nothing is refused.
routes:
- {path: /orders/**, methods: [GET], scopes: ["read:orders"]}
- {path: /orders/**, scopes: ["write:orders"]}
- {path: /public/**, public: true}
- {path: /whoami}
