"""Calls producers, tools and hooks on behalf of a run."""
