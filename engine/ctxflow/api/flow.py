"""`Flow` and `load`, the entry point of the Python API."""

import asyncio
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Unpack

from ctxflow.api import execution
from ctxflow.api.run_handle import HeldSteps, RunHandle, steps_to_hold
from ctxflow.api.setup.compiled import CompiledFlow
from ctxflow.cache.singleflight import finish_refreshes
from ctxflow.concurrency.portal import finish_detached, run_blocking
from ctxflow.concurrency.threads import engine_threads
from ctxflow.data.relay import RELAYED_FIELDS, Relay, read_relay
from ctxflow.data.timezones import read_timezone
from ctxflow.errors import InputError
from ctxflow.events.result import Result
from ctxflow.graph.dag import Dag
from ctxflow.language.spec import AskStepSpec, InputSpec, StepSpec, SubFlowSpec
from ctxflow.memory.names import DEFAULT_USER
from ctxflow.runtime.config import Ask, ModelChoice, RunConfig
from ctxflow.runtime.event_stream import Listener
from ctxflow.runtime.inputs import read_inputs_file
from ctxflow.runtime.warm_up import load_models
from ctxflow.templates.template import references_in
from ctxflow.tools.approvals import Approve

if TYPE_CHECKING:
    from ctxflow.conversation.ingest import Ingest


class CallerOptions(TypedDict, total=False):
    model: ModelChoice
    user: str | None
    session: str | None
    client: str | None
    timezone: str | None


class RunOptions(CallerOptions, total=False):
    dry_run: bool
    record: bool
    save: bool
    prepare: bool
    cache: bool
    history: Sequence[Mapping[str, Any]]
    relay: Mapping[str, Any]
    allow: str | Iterable[str]
    approve: Approve | None
    approvals_wait: bool
    ask: Ask | None
    on_event: Listener | None
    resume: str | None
    answers: Mapping[str, Any] | None
    answered_by: str | None
    cut_off: Literal["repeat", "skip"] | None
    replay: str | None


class Flow:
    """A flow that `ctxflow.load` has compiled. It can serve any number of runs at once."""

    def __init__(self, compiled: CompiledFlow) -> None:
        flow, conversation = compiled.dag.flow, compiled.dag.flow.conversation
        self.name: str = flow.name
        self.inputs: Mapping[str, InputSpec] = MappingProxyType(flow.inputs)
        self.conversation_input = conversation.input.text if conversation else None
        reply = conversation.output if conversation else None
        self.conversation_output = reply.text if reply else None
        output = flow.output.value
        self.outputs: tuple[str, ...] = tuple(output) if isinstance(output, dict) else ()
        self.attached_inputs: tuple[str, ...] = _attached_inputs(compiled.dag)
        self.description: str = flow.description
        self.retention = conversation.retention if conversation else None
        steps = flow.steps.values()
        self.relay_steps = tuple(s.name for s in steps if isinstance(s, StepSpec) and s.relay)
        self.relayed_fields = RELAYED_FIELDS if self.relay_steps else frozenset[str]()
        self.warnings = compiled.findings.sorted()
        self.files: tuple[Path, ...] = tuple(sorted(compiled.findings.files))
        self.hash: str = compiled.hash
        self._compiled = compiled
        self._dag = compiled.dag

    def run(self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]) -> Result:
        """Run the flow, and block until it ends. Any number of threads may call this.

        Bad inputs raise InputError. A run that fails returns a Result with the status `failed`,
        and one that needs a person's answer returns one with the status `waiting`.
        """
        return run_blocking(self.arun(inputs, **options))

    async def arun(
        self, inputs: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Result:
        """Run the flow on the caller's event loop. It otherwise behaves like `run`."""
        return await execution.execute(self._compiled, await self._config(inputs, options))

    async def astart(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        outside_steps: bool | Collection[str] = False,
        **options: Unpack[RunOptions],
    ) -> RunHandle:
        """Start a run, and return a handle on it at once.

        The caller makes the model calls of the steps that `outside_steps` names. True names every
        required model step.
        """
        steps = steps_to_hold(self._dag, outside_steps)
        if steps and (options.get("approvals_wait") or (self._asks() and not options.get("ask"))):
            raise InputError(
                "a run whose model calls are left to its caller cannot wait for a person; "
                "start an ordinary run, or take the `ask` step out"
            )
        setup = await execution.prepare(self._compiled, await self._config(inputs, options))
        held = HeldSteps(steps)
        overrides = dict.fromkeys(steps, held)
        task = asyncio.create_task(execution.run_prepared(self._compiled, setup, overrides))
        try:
            await asyncio.sleep(0)  # Let the run begin, so that a bad configuration is raised here.
        except asyncio.CancelledError:
            task.cancel()  # Nobody would get its handle.
            raise
        if task.done():
            task.result()
        return RunHandle(setup.frame, held, task)

    def _asks(self) -> bool:
        steps = (step for dag in self._dag.walk() for step in dag.flow.steps.values())
        return any(isinstance(step, AskStepSpec) for step in steps)

    async def _config(self, inputs: Mapping[str, Any] | None, options: RunOptions) -> RunConfig:
        if unknown := options.keys() - RunOptions.__annotations__.keys():
            raise TypeError(f"a run has no option `{min(unknown)}`")
        given: dict[str, Any] = dict(options)
        resume, replay, cut_off = (given.pop(key, None) for key in ("resume", "replay", "cut_off"))
        answers, by = given.pop("answers", None), given.pop("answered_by", None)
        if answers is not None and (resume is None or not given.get("record", True)):
            raise InputError("`answers` continue a recorded run; give its id as `resume`")
        if given.get("relay") is not None:
            given["relay"] = await self._read_relay(given["relay"])
        config = RunConfig(inputs=inputs, **given)
        if resume is None and replay is None:
            return config
        if resume is not None and replay is not None:
            raise InputError("a run can resume another or replay it, but not both")
        from ctxflow.api.setup.resume import load_recording, replay_config, resume_config

        if resume is not None:
            resuming = partial(resume_config, self._compiled, config, await load_recording(resume))
            return await engine_threads.run(partial(resuming, cut_off, answers=answers, by=by))
        return replay_config(self._compiled, config, await load_recording(replay))

    async def _read_relay(self, request: Mapping[str, Any]) -> Relay:
        if not self.relay_steps:
            raise InputError(f"the flow `{self.name}` has no step with `relay: true`; add one")
        match request.get("messages"):
            case [*_, {"role": "user", "content": str()}]:  # There is no file to decode.
                return read_relay(request)
        return await engine_threads.run(partial(read_relay, request))

    async def aprepare(
        self,
        *,
        model: str | Mapping[str, str] | None = None,
        user: str | None = None,
        session: str | None = None,
        client: str | None = None,
    ) -> None:
        """Finish the user's queued background jobs for this flow.

        With a session, also load the models and prepare the context for its next question.
        """
        reader = self._compiled.reader(user, session, client)
        resolver = self._compiled.resolver(model)
        if session:
            await load_models(self._dag, resolver)
        for dag, worker in self._compiled.workers.items():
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
        """Do what `aprepare` does, and block until it is done."""
        run_blocking(self.aprepare(model=model, user=user, session=session, client=client))

    def index(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        embed: bool = True,
        on_progress: Callable[[str, int, int], None] | None = None,
    ) -> list[dict[str, Any]]:
        """Build or update the index of each folder that the flow searches, and describe them.

        This blocks. `on_progress` takes `reading` or `embedding`, the work done and the total.
        """
        from ctxflow.api.indexing import build_indexes

        return build_indexes(self._dag, inputs or {}, embed=embed, on_progress=on_progress)

    async def aadd_turns(
        self, messages: Iterable[Mapping[str, Any]], **caller: Unpack[CallerOptions]
    ) -> dict[str, int]:
        """Store messages in a session, and start preparing the context for its next question.

        Returns how many messages were `added`, and how many were already `known`.
        """
        return self._start_worker(await self._ingest(caller).add_turns(messages), caller)

    async def aread_source(self, **caller: Unpack[CallerOptions]) -> dict[str, int]:
        """Read the conversation's `source`, and store its messages as `aadd_turns` does."""
        return self._start_worker(await self._ingest(caller).read_source(), caller)

    def _start_worker(self, counts: dict[str, int], caller: CallerOptions) -> dict[str, int]:
        self._compiled.workers[self._dag].start(caller.get("user") or DEFAULT_USER)
        return counts

    async def apush(self, slot: str, value: Any, **caller: Unpack[CallerOptions]) -> None:
        """Set an outside slot's value for a user or a session, until another value is pushed."""
        await self._ingest(caller).push(slot, value)

    def _ingest(self, caller: CallerOptions) -> "Ingest":
        from ctxflow.conversation.ingest import Ingest

        reader = self._compiled.reader(
            caller.get("user"), caller.get("session"), caller.get("client")
        )
        resolver = self._compiled.resolver(caller.get("model"))
        return Ingest(self._dag, reader, resolver, read_timezone(caller.get("timezone")))

    def models(self, model: str | Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the model that each alias would resolve to, in a run with this `model`."""
        declared = self._dag.flow.models
        resolver = self._compiled.resolver(model)
        return {alias: resolver.chain(alias, {})[0].name for alias in ("default", *declared)}

    def read_inputs(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Read inputs from a JSON or YAML file. Paths in it are relative to that file."""
        return read_inputs_file(self._dag.flow, Path(path))

    def graph(self, format: Literal["mermaid", "dot"] = "mermaid") -> str:
        """Draw the flow's graph as Mermaid or Graphviz source."""
        from ctxflow.graph import drawing

        if format not in ("mermaid", "dot"):
            raise InputError(f"unknown graph format `{format}`; use mermaid or dot")
        return drawing.dot(self._dag) if format == "dot" else drawing.mermaid(self._dag)


def _attached_inputs(dag: Dag) -> tuple[str, ...]:
    """Return the flow's `file` inputs that a step attaches, even in a sub-flow, in their order."""
    written: list[Any] = []
    for own in (each for each in dag.walk() if [*each.enclosing()][-1] is dag):
        for step in own.flow.steps.values():
            if isinstance(step, StepSpec):
                written.append(step.attach)
            elif isinstance(step, SubFlowSpec):
                written += map(step.arguments.get, _attached_inputs(own.inner[step.id]))
    read = {each.path[:1] for each in references_in(written) if each.root == "inputs"}
    return tuple(n for n, spec in dag.flow.inputs.items() if spec.type == "file" and (n,) in read)


def compiled_of(flow: Flow) -> CompiledFlow:
    """Return a flow's compiled form, for the other parts of the API."""
    return flow._compiled


def load(
    path: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str] | None = None,
    confined: bool = False,
) -> Flow:
    """Validate and compile a flow, importing its plugins. Raises FlowError if it is invalid.

    `workspace` is the folder that its tools work in, by default the working directory. In a
    `confined` flow, inputs cannot point producers at paths or hosts that the flow does not name.
    """
    return Flow(CompiledFlow(path, workspace, confined=confined))


def finish_background() -> None:
    """Wait for this process's preparation, refreshes and deletions. Call it before exiting."""
    run_blocking(finish_detached())
    run_blocking(finish_refreshes())
    # These have no work unless they were imported, which most flows have no need to do.
    for name in ("ctxflow.memory.housekeeping", "ctxflow.documents.embeddings"):
        if module := sys.modules.get(name):
            module.finish()
