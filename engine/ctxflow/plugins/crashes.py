"""Describes where in a plugin an exception came from."""

import traceback


def describe_crash(error: BaseException, filename: str) -> str:
    """Describe an exception, with the last line of `filename` that it passed through."""
    if isinstance(error.__cause__, StopIteration):  # A coroutine wraps it in a RuntimeError.
        error = error.__cause__
    summary = f"{type(error).__name__}: {error}".rstrip(": ")
    if isinstance(error, SyntaxError) and error.filename:
        return f"SyntaxError: {error.msg}\n  at {error.filename}:{error.lineno}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename == filename] or frames
    if not own:
        return summary
    return f"{summary}\n  at {own[-1].filename}:{own[-1].lineno}: {own[-1].line or ''}".rstrip(": ")
