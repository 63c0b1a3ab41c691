"""Records runs as they go, and reads the records to report on, resume or replay them."""
