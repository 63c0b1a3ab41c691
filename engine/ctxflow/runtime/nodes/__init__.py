"""The work of each kind of node: slots, model steps, tool steps, loops and sub-flows."""
