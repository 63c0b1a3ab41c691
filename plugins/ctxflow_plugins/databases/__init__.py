"""Runs read-only queries on users' databases."""
