"""Saves a conversation's turns, and prepares the next turn's context in the background."""
