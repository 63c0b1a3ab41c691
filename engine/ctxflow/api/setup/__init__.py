"""Turns a caller's options into a run that is ready to start."""
