"""A loaded flow: the Python API."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ctxflow.cache.sharing import finish_refreshes
from ctxflow.compiler import compile_flow
from ctxflow.diagnostics import Diagnostic, Findings
from ctxflow.errors import FlowError, InputError
from ctxflow.graph import drawing
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import InputSpec
from ctxflow.result import Result
from ctxflow.runtime.background import finish_detached, run_blocking
from ctxflow.runtime.effects import Effects
from ctxflow.runtime.inputs import read_inputs_file
from ctxflow.runtime.launch import Compiled, Launch, Picked, make_request
from ctxflow.runtime.recording import observe
from ctxflow.runtime.run import Run
from ctxflow.runtime.stream import Listener
from ctxflow.tools.approvals import Approve

if TYPE_CHECKING:
    from ctxflow.runtime.worker import Worker


class RunOptions(TypedDict, total=False):
    model: Picked
    user: str | None
    session: str | None
    client: str | None
    dry_run: bool
    record: bool
    prepare: bool
    cache: bool
    allow: str | Iterable[str]
    approve: Approve | None
    on_event: Listener | None
    resume: str | None
    cut_off: Literal["repeat", "skip"] | None
    replay: str | None


class Flow:
    """Made by `ctxflow.load`. One flow can serve any number of runs at once."""

    def __init__(self, dag: Dag, warnings: tuple[Diagnostic, ...], effects: Effects) -> None:
        flow = dag.flow
        self.name: str = flow.name
        self.inputs: Mapping[str, InputSpec] = MappingProxyType(flow.inputs)
        talk = flow.conversation
        self.conversation_input = talk.input.text if talk else None
        self.conversation_output = talk.output.text if talk and talk.output else None
        named = flow.output.value
        self.outputs: tuple[str, ...] = tuple(named) if isinstance(named, dict) else ()
        self.warnings = warnings
        self._dag = dag
        self._effects = effects
        self._compiled = Compiled(dag)
        self.hash: str = self._compiled.hash

    async def arun(
        self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Run on the caller's event loop. Bad inputs raise InputError; a failure is a Result."""
        for name in options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"a run has no option `{name}`")
        given: dict[str, Any] = dict(options)
        resume, replay, cut_off = (given.pop(key, None) for key in ("resume", "replay", "cut_off"))
        prepare = given.pop("prepare", True)
        launch = Launch(inputs=inputs, **given)
        if resume is not None and replay is not None:
            raise InputError("a run can resume another or replay it, but not both")
        if resume is not None or replay is not None:
            from ctxflow.runtime.returning import fetch, replayed, resumed

            if resume is not None:
                launch = resumed(self._compiled, launch, await fetch(resume), cut_off)
            else:
                launch = replayed(self._compiled, launch, await fetch(replay))
        return await self._execute(launch, prepare=prepare)

    def run(self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Result:
        """`arun` for code that is not async. It may be called from any number of threads."""
        return run_blocking(self.arun(inputs, **options))

    async def _execute(self, launch: Launch, *, prepare: bool = True) -> Result:
        request, turn = await make_request(self._compiled, launch, self._effects)
        save = turn.save if turn and turn.writes else None
        run = Run(self._dag, self._dag.plan, request, self._effects, save)
        await observe(run.run, self._compiled, launch)
        result = await run.execute()
        for dag in turn.with_jobs if prepare and turn else ():
            self._workers[dag].start(request.user)
        return result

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
        reader = self._compiled.reader(user, session, client)
        chooser = self._compiled.chooser(model)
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
        chooser = self._compiled.chooser(model)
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
