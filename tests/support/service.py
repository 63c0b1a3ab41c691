"""Runs `ctxflow serve` on loopback."""

import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import httpx

from support.command import COMMAND, heed_ctrl_c, wait_until

ADMIN = "admin-token-0123456789"


class Service(httpx.Client):
    def __init__(self, *arguments, env=None, cwd=None, port=0):
        self._log = Path(tempfile.mkstemp(dir=cwd or ".", suffix=".log")[1])
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*COMMAND, "serve", *map(str, arguments), "--port", str(port)],
                stderr=log,
                cwd=cwd,
                env={**os.environ, **(env or {})},
                preexec_fn=heed_ctrl_c,
            )
        wait_until(lambda: "/docs" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = re.search(r" at (http\S+);", self.log)[1]
        super().__init__(base_url=self.url, timeout=60, trust_env=False)

    @property
    def log(self):
        return self._log.read_text("utf-8")

    def __exit__(self, *details):
        super().__exit__(*details)
        self.process.kill()
        self.process.wait()
        assert "Traceback" not in self.log, self.log

    def ok(self, method, path, **body):
        response = self.request(method, path, json=body or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def run(self, flow, user=None, session=None, **inputs):
        whose = {"flow": flow, "user": user, "session": session}
        return self.ok("POST", "/v1/runs", **whose, inputs=inputs, wait=True)

    def turns(self, user, session=None):
        """Return the texts of a session, or of the user's only one."""
        if session is None:
            (only,) = self.get("/v1/context", params={"user": user}).json()["sessions"]
            session = only["session"]
        found = self.get("/v1/context", params={"user": user, "session": session}).json()
        return [each["content"] for each in found["turns"]]


def sent_events(text):
    blocks = (dict(line.split(": ", 1) for line in b.split("\n")) for b in text.split("\n\n") if b)
    return [(b.get("id"), b["event"], json.loads(b["data"])) for b in blocks if "data" in b]


def bearer(name):
    return {"Authorization": f"Bearer {name}-0123456789"}


def refusal(response):
    """Return an error response's status, and the field that it names."""
    return response.status_code, response.json()["error"]["param"]
