"""`ctxflow serve`: flows and their context over HTTP."""
