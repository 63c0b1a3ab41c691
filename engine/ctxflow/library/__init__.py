"""The library of prompt templates: built-in ones, and a project's own."""
