"""A loaded flow: the Python API."""

import inspect
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from ctxflow.cache.sharing import finish_refreshes
from ctxflow.compiler import compile_flow
from ctxflow.context.names import DEFAULT_USER, check_names
from ctxflow.diagnostics import Diagnostic, Findings
from ctxflow.errors import FlowError, InputError
from ctxflow.graph import drawing
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import InputSpec
from ctxflow.models.choice import Chooser
from ctxflow.result import Result
from ctxflow.runtime.background import finish_detached, run_blocking
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import check_inputs, given_inputs, read_inputs_file, read_secrets
from ctxflow.runtime.run import Run
from ctxflow.runtime.state import Request
from ctxflow.runtime.stream import Listener
from ctxflow.store.records import Reader

if TYPE_CHECKING:
    from ctxflow.runtime.worker import Worker


class Flow:
    """Made by `ctxflow.load`. One flow can serve any number of runs at once."""

    def __init__(self, dag: Dag, warnings: tuple[Diagnostic, ...], effects: Effects) -> None:
        flow = dag.flow
        self.name: str = flow.name
        self.inputs: Mapping[str, InputSpec] = MappingProxyType(flow.inputs)
        talk = flow.conversation
        self.conversation_input = talk.input.text if talk else None
        self.conversation_output = talk.output.text if talk and talk.output else None
        self.warnings = warnings
        self._dag = dag
        self._plan = dag.plan()
        self._effects = effects
        self._always_uses_store = any(step.publish for step in flow.steps.values()) or any(
            slot.producer and slot.producer.signature.context_name for slot in flow.slots.values()
        )

    async def arun(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
        dry_run: bool = False,
        record: bool = True,
        prepare: bool = True,
        on_event: Listener | None = None,
    ) -> Result:
        """Run on the caller's event loop. Bad inputs raise InputError; a failure is a Result."""
        flow, reader = self._dag.flow, self._reader(user, session, client)
        if inspect.iscoroutinefunction(on_event):
            raise InputError("`on_event` must be a plain function; it can put events on a queue")
        given, turn = given_inputs(inputs, flow), None
        secrets, chooser = read_secrets(flow, require=not dry_run), Chooser(flow.models, model)
        if session or self._always_uses_store:
            from ctxflow.runtime.turn import begin_turn

            turn = await begin_turn(flow, reader, given, self._effects, dry_run=dry_run)
        request = Request(
            inputs=turn.inputs if turn else check_inputs(flow, given),
            secrets=secrets,
            chooser=chooser,
            user=reader.user,
            session=session,
            client=client,
            dry_run=dry_run,
            listener=on_event,
            instance=turn.instance if turn else None,
        )
        save = turn.save if turn and turn.writes else None
        result = await Run(self._dag, self._plan, request, self._effects, save).execute()
        if prepare and turn and turn.has_jobs:
            self._worker.start(reader.user)
        return result

    def run(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
        dry_run: bool = False,
        record: bool = True,
        prepare: bool = True,
        on_event: Listener | None = None,
    ) -> Result:
        """`arun` for code that is not async. It may be called from any number of threads."""
        return run_blocking(
            self.arun(
                inputs,
                model=model,
                user=user,
                session=session,
                client=client,
                dry_run=dry_run,
                record=record,
                prepare=prepare,
                on_event=on_event,
            )
        )

    async def aprepare(
        self,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
    ) -> None:
        """Finish the work that the user's turns have left for this flow. With a session, also
        prepare what its next question will need, on `model`."""
        reader, chooser = self._reader(user, session, client), Chooser(self._dag.flow.models, model)
        if self._dag.flow.conversation:
            await self._worker.finish(reader, chooser)

    def prepare(
        self,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
    ) -> None:
        """`aprepare` for code that is not async."""
        run_blocking(self.aprepare(model=model, user=user, session=session, client=client))

    def _reader(self, user: str | None, session: str | None, client: str | None) -> Reader:
        check_names(user=user, session=session, client=client)
        return Reader(user or DEFAULT_USER, session, self._dag.flow.agent, client or "")

    @cached_property
    def _worker(self) -> "Worker":
        from ctxflow.runtime.worker import Worker

        return Worker(self._dag, self._effects)

    def read_inputs(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Inputs from a JSON or YAML file. Paths in it are relative to that file."""
        return read_inputs_file(self._dag.flow, Path(path))

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        if format not in ("mermaid", "dot"):
            raise InputError(f"unknown graph format `{format}`; use mermaid or dot")
        return drawing.dot(self._dag) if format == "dot" else drawing.mermaid(self._dag)


def load(path: str | os.PathLike[str]) -> Flow:
    """Validate and compile a flow, importing its plugins. Raises FlowError if it is invalid."""
    findings = Findings()
    dag = compile_flow(Path(path), findings)
    if dag is None or findings.has_errors:
        raise FlowError(findings.sorted())
    return Flow(dag, findings.sorted(), Effects())


def finish_background() -> None:
    """Wait for the preparation and refreshes that `Flow.run` began. Call it before exiting."""
    run_blocking(finish_detached())
    run_blocking(finish_refreshes())
