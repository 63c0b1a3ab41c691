"""Reads documents, and splits them into passages."""
