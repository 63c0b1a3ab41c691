"""A loaded flow: the Python API."""

import inspect
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from ctxflow.cache.sharing import finish_refreshes
from ctxflow.checks.templates import template_uses
from ctxflow.compiler import compile_flow
from ctxflow.context.names import DEFAULT_USER, check_names
from ctxflow.diagnostics import Diagnostic, Findings
from ctxflow.errors import FlowError, InputError
from ctxflow.graph import drawing
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import InputSpec, SlotSpec
from ctxflow.models.choice import Chooser
from ctxflow.result import Result
from ctxflow.runtime.background import finish_detached, run_blocking
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import check_inputs, given_inputs, read_inputs_file, read_secrets
from ctxflow.runtime.run import Run
from ctxflow.runtime.shelves import open_shelves
from ctxflow.runtime.state import Request
from ctxflow.runtime.stream import Listener
from ctxflow.store.records import Reader
from ctxflow.tools.approvals import Approve, check_grants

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
        self._effects = effects
        self._aliases = {alias for each in dag.walk() for alias in each.flow.models}
        self._hooks = [*{h.key: h for each in dag.walk() for h in each.flow.hooks}.values()]
        self._uses_library = bool(template_uses(dag))
        self._always_uses_store = any(
            node.publish or (isinstance(node, SlotSpec) and node.takes_context)
            for each in dag.walk()
            for node in (*each.flow.slots.values(), *each.flow.steps.values())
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
        allow: str | Iterable[str] = (),
        approve: Approve | None = None,
        on_event: Listener | None = None,
    ) -> Result:
        """Run on the caller's event loop. Bad inputs raise InputError; a failure is a Result."""
        flow, reader = self._dag.flow, self._reader(user, session, client)
        if inspect.iscoroutinefunction(on_event):
            raise InputError("`on_event` must be a plain function; it can put events on a queue")
        given, turn = given_inputs(inputs, flow), None
        secrets = read_secrets(self._dag.secrets, require=not dry_run)
        chooser = Chooser(flow.models, model, self._aliases)
        shelves, warnings = await open_shelves(self._dag) if self._uses_library else ({}, [])
        if session or self._always_uses_store:
            from ctxflow.runtime.turn import begin_turn

            turn = await begin_turn(self._dag, reader, given, self._effects, dry_run=dry_run)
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
            shelves=shelves,
            warnings=warnings,
            allow=check_grants(allow),
            approve=approve,
            hooks=() if dry_run else self._hooks,
        )
        save = turn.save if turn and turn.writes else None
        result = await Run(self._dag, self._dag.plan, request, self._effects, save).execute()
        for dag in turn.with_jobs if prepare and turn else ():
            self._workers[dag].start(reader.user)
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
        allow: str | Iterable[str] = (),
        approve: Approve | None = None,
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
                allow=allow,
                approve=approve,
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
        reader = self._reader(user, session, client)
        chooser = Chooser(self._dag.flow.models, model, self._aliases)
        for dag, worker in self._workers.items():
            own = replace(reader, agent=dag.flow.agent)
            await worker.finish(own, chooser.within(dag.flow.models))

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
    def _workers(self) -> dict[Dag, "Worker"]:
        """For this flow and each sub-flow that has a conversation."""
        talking = [dag for dag in self._dag.walk() if dag.flow.conversation and not dag.outer]
        if not talking:
            return {}
        from ctxflow.runtime.worker import Worker

        return {dag: Worker(dag, self._effects) for dag in talking}

    def models(self, model: str | Mapping[str, str] | None = None) -> dict[str, str]:
        """The model that each alias stands for, in a run that is given this `model`."""
        declared = self._dag.flow.models
        chooser = Chooser(declared, model, self._aliases)
        return {alias: chooser.chain(alias, {})[0].name for alias in ("default", *declared)}

    def read_inputs(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Inputs from a JSON or YAML file. Paths in it are relative to that file."""
        return read_inputs_file(self._dag.flow, Path(path))

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        if format not in ("mermaid", "dot"):
            raise InputError(f"unknown graph format `{format}`; use mermaid or dot")
        return drawing.dot(self._dag) if format == "dot" else drawing.mermaid(self._dag)


def load(path: str | os.PathLike[str], *, workspace: str | os.PathLike[str] | None = None) -> Flow:
    """Validate and compile a flow, importing its plugins. Raises FlowError if it is invalid.

    `workspace` is the project that it works on. Default: the working directory.
    """
    findings = Findings()
    dag = compile_flow(Path(path), findings, workspace)
    if dag is None or findings.has_errors:
        raise FlowError(findings.sorted())
    return Flow(dag, findings.sorted(), Effects())


def finish_background() -> None:
    """Wait for the preparation and refreshes that `Flow.run` began. Call it before exiting."""
    run_blocking(finish_detached())
    run_blocking(finish_refreshes())
