"""Runs the `ctxflow` command as a user would."""

import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

from support.forked_command import run_forked

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "ctxflow_cli"]


def ctxflow(*arguments, stdin=None, env=None, timeout=120):
    """Run the command to its end, and check that it printed no traceback.

    It runs in a forked process. With an `env`, even an empty one, it gets a new interpreter.
    """
    arguments, stdin = list(map(str, arguments)), stdin or b""
    if env is None:
        done = run_forked(arguments, stdin, timeout)
    else:
        options = {"env": os.environ | env, "timeout": timeout, "capture_output": True}
        done = subprocess.run([*COMMAND, *arguments], input=stdin, **options)
    done.raw = done.stdout
    done.stdout, done.stderr = (
        each.decode(errors="replace") for each in (done.stdout, done.stderr)
    )
    assert not re.search(r"^[ +|]*(Exception Group )?Traceback", done.stderr, re.M), done.stderr
    return done


def start(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, encoding="utf-8", preexec_fn=heed_ctrl_c, **pipes)


def heed_ctrl_c():
    """Restore SIGINT in a child process, which ignores it if the tests run as a background job."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid).strip()], capture_output=True)
    return state.stdout.strip()[:1] not in (b"", b"Z")
