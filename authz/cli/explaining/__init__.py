"""`authz explain`: a node's own decision, replayed and put into words."""
