"""Shows runs on the terminal, and reads approvals and chat messages from it."""
