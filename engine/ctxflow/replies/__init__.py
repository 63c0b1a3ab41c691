"""Parses and checks a model's reply. Nothing here calls a model."""
