"""Names for whoever holds a job or a run."""

import os
import socket
import uuid


def new_holder() -> str:
    return f"{socket.gethostname()} {os.getpid()} {uuid.uuid4().hex}"


def has_died(holder: str) -> bool:
    """Spares the wait for a lease to run out, where the holder was a process on this machine."""
    host, process, _ = holder.rsplit(" ", 2)
    if os.name != "posix" or host != socket.gethostname():
        return False
    try:
        os.kill(int(process), 0)  # Signal 0 only asks.
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
