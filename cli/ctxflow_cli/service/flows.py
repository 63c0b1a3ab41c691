"""Holds the served flows, and reloads them when their files change."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ctxflow
from ctxflow_cli.background_index import start_indexing
from ctxflow_cli.flow_discovery import flows_at, flows_in, watched_paths
from ctxflow_cli.service.file_states import file_states

_POLL_SECONDS = 0.5

log = logging.getLogger("ctxflow")


@dataclass
class _Watched:
    flow: "ctxflow.Flow"
    states: dict[Path, object]
    error: Exception | None = None
    """Why its latest edit could not be loaded."""


class Flows:
    def __init__(self, paths: Sequence[Path], workspace: str) -> None:
        """Each path is a flow, or a folder whose flows are served as they come and go."""
        self._workspace = workspace
        self._paths = paths
        self._watched: dict[Path, _Watched] = {}
        self._listing = self._list()
        self._unloadable: dict[Path, Exception] = {}
        """The error of each new file that has never loaded."""
        for file in dict.fromkeys(each for path in paths for each in flows_at(path)):
            self._add(file)

    @property
    def by_name(self) -> dict[str, "ctxflow.Flow"]:
        return {each.flow.name: each.flow for each in self._watched.values()}

    @property
    def broken(self) -> int:
        return len(self.problems())

    def problems(self) -> list[tuple[str | None, Path, Exception]]:
        """List each broken file with its error, after its flow's name if it has ever loaded."""
        edited = [(w.flow.name, path, w.error) for path, w in self._watched.items() if w.error]
        return [*edited, *((None, path, error) for path, error in self._unloadable.items())]

    async def watch(self, on_reload: Callable[[str, str], None]) -> None:
        """Poll the flows' files forever, calling `on_reload` with each reloaded flow's outcome."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.to_thread(self._follow_folders)
            for path, watched in self._watched.items():
                if outcome := await asyncio.to_thread(self._refresh, path, watched):
                    on_reload(watched.flow.name, outcome)

    def _list(self) -> dict[Path, object]:
        return file_states(each for path in self._paths for each in watched_paths(path))

    def _follow_folders(self) -> None:
        """Serve the flows that have appeared in the folders, and drop those that have gone."""
        if file_states(self._listing) == self._listing:
            return
        self._listing = self._list()
        for path in (each for each in self._watched.keys() - self._paths if not each.exists()):
            self._watched = {other: each for other, each in self._watched.items() if other != path}
            log.warning("%s", f"{path} is gone, and is no longer served")
        found = (each for path in self._paths if path.is_dir() for each in flows_in(path))
        unloadable = {}
        for path in (each for each in found if each not in self._watched):
            try:
                start_indexing(self._add(path))
                log.warning("%s", f"serving {path}")
            except Exception as error:  # No new file may stop the service.
                unloadable[path] = error
                if str(self._unloadable.get(path)) != str(error):
                    log.error("%s", f"{path} cannot be served:\n{error}")
        self._unloadable = unloadable

    def _add(self, path: Path) -> "ctxflow.Flow":
        flow = self._load(path)
        # The mapping is replaced, since the event loop may be reading it.
        self._watched = {**self._watched, path: _Watched(flow, file_states(flow.files))}
        return flow

    def _refresh(self, path: Path, watched: _Watched) -> str | None:
        """Reload a flow if its files have changed, and return `loaded`, `broken` or None.

        A broken flow is also retried when its folder changes, since a missing file may have
        appeared.
        """
        states = file_states(watched.states)
        if states == watched.states:
            return None
        try:
            flow = self._load(path)
        except Exception as error:  # No edit to a flow may stop the service.
            with_errors = (Path(each.file).absolute() for each in getattr(error, "diagnostics", ()))
            watched.states = (
                file_states([*with_errors, *path.absolute().parent.glob("*.py"), path.parent])
                | states
            )
            watched.error = error
            log.error("%s", f"{path} is broken, so its last good version is served:\n{error}")
            return "broken"
        before = {file: state for file, state in states.items() if file in flow.files}
        watched.flow, watched.error = flow, None
        watched.states = file_states(flow.files) | before
        log.warning("%s", f"reloaded {path}")
        start_indexing(flow)
        return "loaded"

    def _load(self, path: Path) -> "ctxflow.Flow":
        flow = ctxflow.load(path, workspace=self._workspace, confined=True)
        for other, watched in self._watched.items():
            if other != path and watched.flow.name == flow.name:
                raise ctxflow.InputError(f"{other} and {path} are both `{flow.name}`; rename one")
        for warning in flow.warnings:
            log.warning("%s", warning)
        return flow
