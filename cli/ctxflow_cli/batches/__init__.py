"""`ctxflow batch`: its rows, its output, and the work between them."""
