"""The values and messages that every stage shares, their limits, and the user's data folder."""
