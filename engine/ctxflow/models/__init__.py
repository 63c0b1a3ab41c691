"""Chooses and calls models."""
