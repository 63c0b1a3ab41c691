"""Parses and approves tool calls, connects to MCP servers, and puts results in the prompt."""
