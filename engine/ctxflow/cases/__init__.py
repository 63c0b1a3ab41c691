"""A flow's test cases: reading them, running them, and making one from a recorded run."""
