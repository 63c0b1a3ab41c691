"""Restricts the paths and URLs that a plugin may use when a request can set its arguments."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ctxflow.errors import ProducerError

# An origin must be followed by the end of the text, a path, a query, a quote or a template tag.
# It may not contain a backslash, which some URL parsers read as a slash.
_ORIGIN = re.compile(r"""https?://[^\s/?#{}"'\\]+(?=$|[/?#{"'])""", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite(\+\w+)?:///|\?.*")


@dataclass(frozen=True, slots=True)
class Confinement:
    """The paths and hosts that one plugin call is allowed to use."""

    folder: Path
    named: Collection[str]
    """The strings in the call's arguments that come from the flow's author or the operator."""
    paths: Collection[str]
    """The trusted strings that are typed as paths, which may be folders, and uploaded files."""
    folders: Collection[Path]
    """The folders in which a request may choose any path."""

    def check_path(self, path: Path) -> None:
        is_named = path in self._resolved(self.named) and not os.path.isdir(path)  # noqa: PTH112
        if is_named or path in self._resolved(self.paths):
            return
        if "\0" not in str(path) and ".." not in path.parts[len(self.folder.parts) :]:
            real = Path(os.path.realpath(path))
            if any(real.is_relative_to(os.path.realpath(each)) for each in self.folders):
                return
        raise ProducerError(
            "a request may not choose this path; upload the file, or list its folder under the "
            "flow's `folders`"
        )

    def _resolved(self, texts: Collection[str]) -> set[Path]:
        files = (_SQLITE.sub("", each) if each.startswith("sqlite") else each for each in texts)
        return {self.folder / os.path.expanduser(each) for each in files}  # noqa: PTH111

    def check_url(self, url: str) -> None:
        """Check that the flow names the URL or its HTTP origin.

        A database URL must match in full, since its query string can name another host.
        """
        wanted = _ORIGIN.match(url)
        known = {each.lower() for text in self.named for each in _ORIGIN.findall(text)}
        ends_host = wanted and url[wanted.end() : wanted.end() + 1] in ("", "/", "?", "#")
        if url not in self.named and not (wanted and ends_host and wanted[0].lower() in known):
            raise ProducerError(
                "a request may not choose a URL's host; write the host in the flow, or in a secret"
            )
