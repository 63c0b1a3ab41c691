"""Runs on disk: writing them as they go, and reading them to report, resume or replay."""
