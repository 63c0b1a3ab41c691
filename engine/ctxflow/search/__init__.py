"""Finds the texts that are relevant to a query. It does not depend on the store."""
