"""Exit codes other than 0."""

FAILED = 1
INVALID = 2
INTERRUPTED = 130
