"""Formats recorded runs and stored context, for a terminal or a browser."""
