"""Identifies the process that holds the lease on a job or a run."""

import os
import socket
import uuid


def new_holder() -> str:
    return f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}"


def has_died(holder: str) -> bool:
    """Return whether the holder was a process on this machine that has exited.

    Its lease can then be taken over without waiting for it to expire.
    """
    host, process, _ = holder.rsplit(" ", 2)
    if os.name != "posix" or host != socket.gethostname():
        return False
    try:
        os.kill(int(process), 0)  # Signal 0 only checks that the process exists.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
