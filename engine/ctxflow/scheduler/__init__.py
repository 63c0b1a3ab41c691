"""Starts each node when its own dependencies allow. It knows only nodes and edges."""
