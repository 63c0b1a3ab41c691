"""Turns a conversation's history into text and summaries."""
