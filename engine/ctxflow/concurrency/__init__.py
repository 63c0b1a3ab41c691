"""Threads, the background event loop and the clock."""
