"""Declaring, finding and calling producers."""
