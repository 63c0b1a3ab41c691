"""Parses a YAML file into a typed description of a flow."""
