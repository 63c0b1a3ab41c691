"""A user's stored context, as runs, producers and the user work with it."""
