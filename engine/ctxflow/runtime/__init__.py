"""Executes one run: its state, its frames and its stream of events."""
