"""A loaded flow: the Python API."""

import asyncio
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ctxflow.api.run_handle import OpenRun, RunHandle, steps_to_hold
from ctxflow.api.setup.observers import observe
from ctxflow.api.setup.options import Compiled, Launch, Picked, make_request
from ctxflow.cache.singleflight import finish_refreshes
from ctxflow.compiler import compile_flow
from ctxflow.concurrency.portal import finish_detached, run_blocking
from ctxflow.data.diagnostics import Findings
from ctxflow.data.result import Result
from ctxflow.errors import FlowError, InputError
from ctxflow.graph import drawing
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import InputSpec
from ctxflow.memory.names import DEFAULT_USER
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.event_stream import Listener
from ctxflow.runtime.inputs import read_inputs_file
from ctxflow.runtime.run import Run, Save
from ctxflow.runtime.warm_up import load_models
from ctxflow.tools.approvals import Approve

if TYPE_CHECKING:
    from ctxflow.conversation.ingest import Arrivals
    from ctxflow.conversation.turn import TurnInProgress
    from ctxflow.conversation.worker import Worker


class Whose(TypedDict, total=False):
    model: Picked
    user: str | None
    session: str | None
    client: str | None


class RunOptions(Whose, total=False):
    dry_run: bool
    record: bool
    save: bool
    prepare: bool
    cache: bool
    history: Sequence[Mapping[str, Any]]
    allow: str | Iterable[str]
    approve: Approve | None
    on_event: Listener | None
    resume: str | None
    cut_off: Literal["repeat", "skip"] | None
    replay: str | None


class Flow:
    """Made by `ctxflow.load`. One flow can serve any number of runs at once."""

    def __init__(self, dag: Dag, findings: Findings, effects: Effects) -> None:
        flow = dag.flow
        self.name: str = flow.name
        self.inputs: Mapping[str, InputSpec] = MappingProxyType(flow.inputs)
        talk = flow.conversation
        self.conversation_input = talk.input.text if talk else None
        self.conversation_output = talk.output.text if talk and talk.output else None
        named = flow.output.value
        self.outputs: tuple[str, ...] = tuple(named) if isinstance(named, dict) else ()
        self.warnings = findings.sorted()
        self.files: tuple[Path, ...] = tuple(sorted(findings.files))
        self._dag = dag
        self._effects = effects
        self._compiled = Compiled(dag)
        self.hash: str = self._compiled.hash

    async def arun(
        self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Run on the caller's event loop. Bad inputs raise InputError; a failure is a Result."""
        launch = await self._launch(inputs, options)
        return await self._execute(launch, prepare=options.get("prepare", True))

    async def astart(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        outside_steps: bool | Collection[str] = False,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Start a run, and return at once. The caller makes the model calls of `outside_steps`,
        which is their names, or True for all that are required."""
        held = steps_to_hold(self._dag, outside_steps)
        launch = await self._launch(inputs, options)
        request, turn = await make_request(self._compiled, launch, self._effects)
        run = OpenRun(self._dag, request, self._effects, _saving(turn), held)
        await observe(run.run, self._compiled, launch)
        task = asyncio.create_task(self._finish(run, turn, options.get("prepare", True)))
        await asyncio.sleep(0)  # It has then begun, or failed in a way that `result` will raise.
        if task.done():
            task.result()
        return RunHandle(run, task)

    async def _launch(self, inputs: Mapping[str, Any] | None, options: RunOptions) -> Launch:
        for name in options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"a run has no option `{name}`")
        given: dict[str, Any] = dict(options)
        resume, replay, cut_off = (given.pop(key, None) for key in ("resume", "replay", "cut_off"))
        given.pop("prepare", None)
        launch = Launch(inputs=inputs, **given)
        if resume is not None and replay is not None:
            raise InputError("a run can resume another or replay it, but not both")
        if resume is not None or replay is not None:
            from ctxflow.api.setup.resume import fetch, replayed, resumed

            if resume is not None:
                launch = resumed(self._compiled, launch, await fetch(resume), cut_off)
            else:
                launch = replayed(self._compiled, launch, await fetch(replay))
        return launch

    def run(self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Result:
        """`arun` for code that is not async. It may be called from any number of threads."""
        return run_blocking(self.arun(inputs, **options))

    async def _execute(self, launch: Launch, *, prepare: bool = True) -> Result:
        request, turn = await make_request(self._compiled, launch, self._effects)
        run = Run(self._dag, self._dag.plan, request, self._effects, _saving(turn))
        await observe(run.run, self._compiled, launch)
        return await self._finish(run, turn, prepare)

    async def _finish(self, run: Run, turn: "TurnInProgress | None", prepare: bool) -> Result:
        try:
            return await run.execute()
        finally:  # A run that is cancelled as it saves has its turn all the same.
            for dag in turn.with_jobs if prepare and turn else ():
                self._workers[dag].start(run.run.request.user)

    async def aprepare(
        self,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
    ) -> None:
        """Finish the work that the user's turns have left for this flow. With a session, also
        load the models and prepare what its next question will need."""
        reader = self._compiled.reader(user, session, client)
        resolver = self._compiled.resolver(model)
        if session:
            await load_models(self._dag, resolver, self._effects)
        for dag, worker in self._workers.items():
            own = replace(reader, agent=dag.flow.agent)
            await worker.finish(own, resolver.within(dag.flow.models))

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

    async def aadd_turns(
        self, messages: Iterable[Mapping[str, Any]], **whose: Unpack[Whose]
    ) -> dict[str, int]:
        """Store a session's messages as this flow's, and start on its next context. It gives the
        numbers `added` and `known`."""
        return self._preparing(await self._arrivals(whose).add_turns(messages), whose)

    async def aread_source(self, **whose: Unpack[Whose]) -> dict[str, int]:
        """As `aadd_turns`, with the messages that the conversation's `source` gives."""
        return self._preparing(await self._arrivals(whose).read_source(), whose)

    def _preparing(self, counts: dict[str, int], whose: Whose) -> dict[str, int]:
        self._workers[self._dag].start(whose.get("user") or DEFAULT_USER)
        return counts

    async def apush(self, slot: str, value: Any, **whose: Unpack[Whose]) -> None:
        """Give an outside slot its value, for the user's runs or one session's, until the next."""
        await self._arrivals(whose).push(slot, value)

    def _arrivals(self, whose: Whose) -> "Arrivals":
        from ctxflow.conversation.ingest import Arrivals

        reader = self._compiled.reader(whose.get("user"), whose.get("session"), whose.get("client"))
        return Arrivals(
            self._dag, self._effects, reader, self._compiled.resolver(whose.get("model"))
        )

    @cached_property
    def _workers(self) -> dict[Dag, "Worker"]:
        """For this flow and each sub-flow that has a conversation."""
        talking = [dag for dag in self._dag.walk() if dag.flow.conversation and not dag.outer]
        if not talking:
            return {}
        from ctxflow.conversation.worker import Worker

        return {dag: Worker(dag, self._effects) for dag in talking}

    def models(self, model: str | Mapping[str, str] | None = None) -> dict[str, str]:
        """The model that each alias stands for, in a run that is given this `model`."""
        declared = self._dag.flow.models
        resolver = self._compiled.resolver(model)
        return {alias: resolver.chain(alias, {})[0].name for alias in ("default", *declared)}

    def read_inputs(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Inputs from a JSON or YAML file. Paths in it are relative to that file."""
        return read_inputs_file(self._dag.flow, Path(path))

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        if format not in ("mermaid", "dot"):
            raise InputError(f"unknown graph format `{format}`; use mermaid or dot")
        return drawing.dot(self._dag) if format == "dot" else drawing.mermaid(self._dag)


def _saving(turn: "TurnInProgress | None") -> Save | None:
    return turn.save if turn and turn.writes else None


def load(
    path: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str] | None = None,
    confined: bool = False,
) -> Flow:
    """Validate and compile a flow, importing its plugins. Raises FlowError if it is invalid.

    `workspace` is the project that it works on. Default: the working directory. If it is
    `confined`, its inputs cannot point producers at other paths and hosts than it names.
    """
    findings = Findings()
    dag = compile_flow(Path(path), findings, workspace, is_confined=confined)
    if dag is None or findings.has_errors:
        raise FlowError(findings.sorted())
    return Flow(dag, findings, Effects())


def finish_background() -> None:
    """Wait for the preparation and refreshes that `Flow.run` began. Call it before exiting."""
    run_blocking(finish_detached())
    run_blocking(finish_refreshes())
