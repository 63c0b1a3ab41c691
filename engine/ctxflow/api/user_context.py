"""A user's stored context: the Python API behind `ctxflow context`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import TYPE_CHECKING, Any

from ctxflow.concurrency import clock
from ctxflow.data import limits
from ctxflow.data.timezones import read_timezone, time_in
from ctxflow.errors import InputError
from ctxflow.memory import deletion, exporting, housekeeping, importing
from ctxflow.memory.import_format import read_lines
from ctxflow.memory.names import DEFAULT_USER, check_names
from ctxflow.memory.rebuilding import extract_again, rebuild
from ctxflow.models.resolver import ModelResolver
from ctxflow.store import erasures, turns, users
from ctxflow.store.connection import Database
from ctxflow.store.database import database, location
from ctxflow.store.types import Reader, Turn, storable

if TYPE_CHECKING:
    from ctxflow.api.flow import Flow
    from ctxflow.memory.recall import Recall

OnProgress = Callable[[int, int], None]


class UserContext:
    """Everything that is stored for a user, or for one of their sessions.

    That includes what is private to an agent or a client. Every method blocks.
    """

    def __init__(
        self, user: str | None = None, session: str | None = None, *, timezone: str | None = None
    ) -> None:
        """`timezone` is that of a query's "yesterday", and of imported times with no offset."""
        self._zone = read_timezone(timezone)
        check_names(user=user, session=session)
        self._reader = Reader(user or DEFAULT_USER, session)

    def import_(
        self,
        source: str | os.PathLike[str] | Iterable[Mapping[str, Any]],
        *,
        embed: bool = True,
        on_progress: OnProgress | None = None,
    ) -> dict[str, int]:
        """Import a JSON Lines file, or an iterable of records. If any is invalid, none is added.

        Returns how many were `added`, and how many were already `known`. `on_progress` is called
        with the number of texts embedded so far and the total. With `embed=False`, embedding is
        left to later runs.
        """
        counts = importing.store(
            self._store(), self._reader.user, read_lines(source, self._reader.session, self._zone)
        )
        if embed:
            self._recall(self._reader).embed(None, on_progress)
        return counts

    def export(self, *, everything: bool = False) -> Iterator[dict[str, Any]]:
        """Yield the turns, as records that `import_` accepts.

        With `everything`, also yield notes, remembered inputs, tool results and memories.
        """
        return exporting.export(self._store(), self._reader, everything=everything)

    def show(self) -> dict[str, Any]:
        """Return what `ctxflow context show --json` prints."""
        return exporting.overview(self._store(), self._reader)

    def sessions(self, flow: "Flow", limit: int = 100) -> list[dict[str, Any]]:
        """List the user's latest sessions with a flow, each with a `title` from its first turn."""
        with self._store().reading() as db:
            return turns.own_sessions(db, self._reader_for(flow), limit)

    def turns(self, flow: "Flow") -> list[dict[str, Any]]:
        """List a flow's turns in this session, each with the `run_id` of the run that saved it."""
        with self._store().reading() as db:
            found = turns.own_turns(db, self._reader_for(flow))
            return [each.to_dict() | {"run_id": each.run_id} for each in found]

    def _reader_for(self, flow: "Flow") -> Reader:
        from ctxflow.api.flow import compiled_of

        return compiled_of(flow).reader(self._reader.user, self._reader.session, None)

    def search(
        self,
        query: str,
        k: int = 10,
        *,
        agent: str | None = None,
        client: str | None = None,
        embeddings: bool = True,
        rerank: bool | str = False,
    ) -> list[dict[str, Any]]:
        """Search as `recall` does. With `agent`, find only what it would see on that `client`."""
        check_names(agent=agent, client=client)
        if client and not agent:
            raise InputError("searching as a client needs an agent; name the agent too")
        if not isinstance(query, str) or not query.strip() or not isinstance(k, int) or k < 1:
            raise InputError("give some text to search for, and a `k` of at least 1")
        recall = self._recall(replace(self._reader, agent=agent, client=client or ""))
        return recall.search(
            query, k, self._now(), embeddings=embeddings, rerank=rerank, zone=self._zone
        )

    def _now(self) -> datetime:
        return time_in(self._zone, clock.now())

    def memories(self) -> list[dict[str, Any]]:
        """List the memories, oldest first. One that no longer holds has a day as `until`."""
        with self._store().reading() as db:
            return exporting.memories(db, self._reader)

    def edit(self, id: str, text: str) -> None:
        """Replace the text of a memory or a turn. `rebuild` does not undo that."""
        from ctxflow.memory.editing import editing

        if not isinstance(text, str) or not text.strip():
            raise InputError("the text is empty; to remove something, forget it")
        with editing(self._store(), self._reader.user) as editor:
            found = editor.find(id, self._reader.session)
            if isinstance(found, Turn):
                editor.correct_turn(found, storable(text))
            elif len(text := " ".join(text.split())) > limits.MEMORY_CHARACTERS:
                most = limits.MEMORY_CHARACTERS
                raise InputError(f"the text of a memory may have at most {most} characters")
            else:
                editor.correct_fact(found, storable(text), self._now().isoformat())

    def forget(self, *ids: str) -> None:
        """Erase memories or turns, and whatever quotes them. If an id is unknown, none is erased.

        The words that a memory came from are taken out of its turn.
        """
        from ctxflow.memory.editing import editing

        with editing(self._store(), self._reader.user) as editor:
            editor.forget([editor.find(id, self._reader.session) for id in ids])

    def rebuild(
        self,
        flow: "Flow | str | os.PathLike[str] | None" = None,
        *,
        model: str | Mapping[str, str] | None = None,
        on_progress: OnProgress | None = None,
    ) -> dict[str, int]:
        """Index the turns again, and drop their summaries.

        Given a flow, also have its models extract the memories and write the summaries again.
        """
        if flow is None:
            return self._reindex(on_progress)
        from ctxflow.api.flow import compiled_of, load

        loaded = load(flow) if isinstance(flow, str | os.PathLike) else flow
        spec = compiled_of(loaded).dag.flow
        if spec.conversation is None:
            raise InputError(f"the flow `{spec.name}` has no `conversation` to rebuild")
        overrides = ModelResolver(spec.models, model).overrides
        counts = self._reindex(on_progress)
        extract_again(self._store(), self._reader, spec, overrides)
        loaded.prepare(user=self._reader.user)
        return counts

    def _reindex(self, on_progress: OnProgress | None) -> dict[str, int]:
        counts = rebuild(self._store(), self._reader)
        self._recall(self._reader).embed(None, on_progress)
        return counts

    def delete(self) -> int:
        """Erase the data, and all that was derived from it. Return the number of turns deleted."""
        try:
            return deletion.delete(location(), self._reader.user, self._reader.session)
        finally:
            housekeeping.wake(location())

    def _store(self) -> Database:
        """Return the store, once this user's deleted and expired rows have left it."""
        store, now = database(), clock.now()
        with store.reading() as db:
            is_due = erasures.is_any_due(db, now)
        if is_due:
            try:
                deletion.clear_rows(store, now, self._reader.user)
            finally:
                housekeeping.wake(location())
        return store

    def _recall(self, reader: Reader) -> "Recall":
        from ctxflow.memory.recall import Recall

        store = self._store()
        with store.reading() as db:
            return Recall(store, reader, users.version(db, reader.user).last_turn)
