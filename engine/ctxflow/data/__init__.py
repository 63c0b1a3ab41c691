"""The values, messages and diagnostics that every stage shares, and their limits."""
