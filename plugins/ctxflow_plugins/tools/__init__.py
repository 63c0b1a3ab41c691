"""The built-in tools, which work on the files of the workspace."""
