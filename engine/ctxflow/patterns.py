"""Regular expressions that users write."""

import re

FAULTS = (re.error, OverflowError, RecursionError, ValueError)
"""All that `re.compile` raises for a bad one."""
