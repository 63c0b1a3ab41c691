"""What the store holds, and who may see it."""

import hashlib
import json
from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

VISIBLE = (
    "($agent IS NULL OR (({0}.public = 1 OR {0}.agent = $agent) AND {0}.client IN ('', $client)))"
)
"""SQL for `Reader.sees`. Format it with a table's name, and bind `vars(reader)`."""


@dataclass(frozen=True)
class Audience:
    """Which of a user's agents and clients may see a record."""

    agent: str = ""
    client: str = ""
    """Empty for every client."""
    public: bool = True


@dataclass(frozen=True)
class Reader:
    user: str
    session: str | None = None
    agent: str | None = None
    """None for the user in person, who sees all that is theirs."""
    client: str = ""

    def sees(self, audience: Audience) -> bool:
        allowed = audience.public or audience.agent == self.agent
        return self.agent is None or (allowed and audience.client in ("", self.client))


@dataclass(frozen=True, slots=True)
class Version:
    """The state of a user's data at one moment."""

    generation: int = 0
    """It advances when anything is removed or reordered, which voids all that was derived."""
    revision: int = 0
    """It advances with every change."""
    last_turn: int = 0


@dataclass(frozen=True, slots=True)
class Turn:
    """One message."""

    id: str
    session: str
    role: str
    content: str
    at: str
    moment: float
    """Its place in time order, in seconds since the epoch."""
    audience: Audience = Audience()
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    expires: float | None = None
    seq: int = 0

    @property
    def day(self) -> date:
        """Where it was said."""
        return datetime.fromisoformat(self.at).date()

    def to_dict(self) -> dict[str, Any]:
        keys = ("id", "session", "role", "name", "content", "at", "tool_calls", "tool_call_id")
        return {key: value for key in keys if (value := getattr(self, key)) is not None}


@dataclass(frozen=True, slots=True)
class Fact:
    """A long-term memory."""

    seq: int
    text: str
    source: Turn
    audience: Audience
    superseded_by: int | None
    related: tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Note:
    name: str
    value: Any
    session: str
    """Where it was written; empty if that was outside any session."""
    for_session_only: bool
    audience: Audience
    at: str
    expires: float | None = None


@dataclass(frozen=True, slots=True)
class Remembered:
    """An input's last value. For a file, `value` is its name and `digest` that of its contents.
    For a folder, they are its path and empty."""

    name: str
    value: Any
    session: str
    audience: Audience
    digest: str | None = None
    expires: float | None = None


@dataclass(frozen=True, slots=True)
class ToolUse:
    """A call of a tool that gave a result."""

    id: str
    session: str
    query: str
    """The id of the run."""
    step: str
    tool: str
    arguments: dict[str, Any]
    result: str
    at: str
    audience: Audience
    expires: float | None = None

    def to_dict(self) -> dict[str, Any]:
        keys = ("id", "session", "query", "step", "tool", "arguments", "result", "at")
        return {key: getattr(self, key) for key in keys}


def memory_id(seq: int) -> str:
    return f"memory-{seq}"


def key_of(*names: str) -> str:
    """Stands for a user, or a user's session, where the name itself must not be kept."""
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:32]


def storable(text: str) -> str:
    """Half of a surrogate pair, which JSON can hold, has no form in UTF-8."""
    return (
        text
        if text.isascii()
        else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    )
