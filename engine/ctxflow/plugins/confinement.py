"""What a plugin may be pointed at, when its arguments can come from a stranger's request."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from ctxflow.errors import ProducerError

# It must be followed by the end, a slash, a query or a tag. A backslash is a slash to some.
_ORIGIN = re.compile(r"""https?://[^\s/?#{}"'\\]+(?=$|[/?#{"'])""", re.IGNORECASE)
_SQLITE = re.compile(r"sqlite(\+\w+)?:///|\?.*")


@dataclass(frozen=True, slots=True)
class Confinement:
    folder: Path
    named: Collection[str]
    """The texts that the flow's author or the operator gave, and the request's own uploads."""
    folders: Collection[Path]

    def check_path(self, path: Path) -> None:
        own = (self.folder / os.path.expanduser(_SQLITE.sub("", each)) for each in self.named)  # noqa: PTH111
        if path in own or str(path) in self.named:
            return
        if "\0" not in str(path) and ".." not in path.parts[len(self.folder.parts) :]:
            real = Path(os.path.realpath(path))
            if any(real.is_relative_to(os.path.realpath(each)) for each in self.folders):
                return
        raise ProducerError(
            "a request may not choose this path; upload the file, or list its folder under the "
            "flow's `folders`"
        )

    def check_url(self, url: str) -> None:
        """A database's URL must be named whole, since its query can name another host."""
        wanted = _ORIGIN.match(url)
        known = {each.lower() for text in self.named for each in _ORIGIN.findall(text)}
        ends_host = wanted and url[wanted.end() : wanted.end() + 1] in ("", "/", "?", "#")
        if url not in self.named and not (wanted and ends_host and wanted[0].lower() in known):
            raise ProducerError(
                "a request may not choose a URL's host; write the host in the flow, or in a secret"
            )
