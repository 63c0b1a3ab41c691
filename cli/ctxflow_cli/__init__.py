"""The `ctxflow` command."""
