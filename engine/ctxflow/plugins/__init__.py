"""Declaring, finding and calling producers, tools and hooks."""
