"""The command's exit codes, other than 0 for success."""

FAILED = 1
INVALID = 2
WAITING = 3
INTERRUPTED = 130
