"""From a YAML file to a typed description of a flow."""
