"""Files of keys: `authz keys import` and `authz keys export`."""
