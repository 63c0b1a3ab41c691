"""Sandboxed Jinja, with the flow language's rules for absent values and printing."""
