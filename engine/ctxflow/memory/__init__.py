"""Reads, searches, imports, exports and deletes a user's stored context."""
