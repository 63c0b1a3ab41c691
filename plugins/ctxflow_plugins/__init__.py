"""The built-in producers and tools. They use only the public API, like any other plugin."""
