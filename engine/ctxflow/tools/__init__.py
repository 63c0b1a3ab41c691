"""Calls of tools: reading them, approving them, MCP servers, and their place in a prompt."""
