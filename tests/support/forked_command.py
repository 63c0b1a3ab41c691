"""Runs the command in a process that is forked from one which has done the usual imports.

Importing takes most of a short command's time. The process is otherwise like a new one.
"""

import atexit
import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PROCESSES = multiprocessing.get_context("forkserver")
_PROCESSES.set_forkserver_preload(
    [
        *("ctxflow_cli.main", "ctxflow.api.flow", "ctxflow.conversation.turn", "ctxflow.testing"),
        *("aiohttp", "chardet", "numpy", "pydantic.main", "rich.console", __name__),
    ]
)


def run_forked(arguments, stdin, timeout):
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, name) for name in ("stdin", "stdout", "stderr")]
        for file, content in zip(files, (stdin, b"", b""), strict=True):
            file.write_bytes(content)
        process = _PROCESSES.Process(target=_main, args=(arguments, dict(os.environ), files))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            raise subprocess.TimeoutExpired(arguments, timeout)
        output = (file.read_bytes() for file in files[1:])
        return subprocess.CompletedProcess(arguments, process.exitcode, *output)


def _main(arguments, environment, files):
    from ctxflow_cli.main import main

    os.environ.clear()
    os.environ.update(environment)
    for number, file in enumerate(files):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = os.fdopen(0, closefd=False), ["ctxflow", *arguments]
    try:
        main()
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them.
