"""What is kept of conversations, in SQLite. All SQL is here, and every call blocks."""
