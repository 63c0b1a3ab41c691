"""Stores conversations and run records in SQLite or PostgreSQL. Every call blocks."""
