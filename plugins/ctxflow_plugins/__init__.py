"""The built-in producers. They use the public API alone, like any other plugin."""
