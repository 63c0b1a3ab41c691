"""Recorded runs, for a terminal or a browser."""
