"""Runs the `ctxflow` command in a real pseudo-terminal."""

import os
import pty
import select
import subprocess

import pyte

from support.command import COMMAND, heed_ctrl_c, wait_until


class Terminal:
    def __init__(self, *arguments, stdout=None):
        self.screen = pyte.Screen(80, 40)
        self.stream = pyte.ByteStream(self.screen)
        self.received = b""
        self.master, self.slave = pty.openpty()
        self.screen.write_process_input = self.type
        self.process = subprocess.Popen(
            [*COMMAND, *arguments],
            stdin=self.slave,
            stdout=stdout or self.slave,
            stderr=self.slave,
            env={**os.environ, "TERM": "xterm", "COLUMNS": "80", "LINES": "40"},
            preexec_fn=heed_ctrl_c,
        )

    def type(self, keys):
        os.write(self.master, keys.encode())

    def text(self):
        while select.select([self.master], [], [], 0)[0]:
            data = os.read(self.master, 65536)
            self.received += data
            self.stream.feed(data)
        return "\n".join(" ".join(line.split()) for line in self.screen.display).strip()

    def wait_for(self, text):
        try:
            wait_until(lambda: text in self.text())
        except AssertionError:
            self.process.kill()
            raise AssertionError(f"{text!r} is not on the screen:\n{self.text()}") from None

    def finish(self):
        wait_until(lambda: self.text() is not None and self.process.poll() is not None)
        text = self.text()
        os.close(self.master)
        os.close(self.slave)
        return text
