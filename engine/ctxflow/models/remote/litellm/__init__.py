"""The transport through litellm, for every provider that it knows."""
