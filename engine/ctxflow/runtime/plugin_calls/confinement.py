"""Works out what a call of a plugin is confined to."""

from collections.abc import Iterator, Mapping
from typing import Any

from ctxflow.plugins.confinement import Confinement
from ctxflow.plugins.producer import Producer
from ctxflow.runtime.run_state import RunState
from ctxflow.templates.template import Template, references_in


def confinement_of(
    run: RunState, producer: Producer, written: Mapping[str, Any]
) -> Confinement | None:
    """`written` has its arguments as the flow gives them. None if no request can affect those."""
    if not (run.flow.is_confined and any(references_in(written))):
        return None
    parameters = producer.signature.parameters
    paths = [
        v for name, v in written.items() if name in parameters and "path" in parameters[name].kinds
    ]
    given = {*_named(run, paths), *_uploads(run)}
    return Confinement(run.flow.folder, set(_named(run, written)), given, run.flow.folders)


def tool_confinement(run: RunState, written: Mapping[str, Any]) -> Confinement | None:
    """A model's arguments can come from a request as well."""
    flow, named = run.flow, set(_named(run, written))
    folders = (*flow.folders, flow.workspace)
    return Confinement(flow.folder, named, _uploads(run), folders) if flow.is_confined else None


def _uploads(run: RunState) -> frozenset[str]:
    """Not a sub-flow's file inputs, which may be made of any text."""
    return _uploads(run.caller) if run.caller else run.input_files


def _named(run: RunState, written: Any) -> Iterator[str]:
    yield from filter(None, _texts(written))
    for each in (each for each in references_in(written) if each.path):
        if each.root == "secrets":
            yield from filter(None, [run.request.secrets.get(each.path[0])])
        elif each.root == "inputs":
            yield from filter(None, _texts(run.flow.inputs[each.path[0]].default))


def _texts(written: Any) -> Iterator[str]:
    if isinstance(written, dict | list):
        for each in written.values() if isinstance(written, dict) else written:
            yield from _texts(each)
    elif isinstance(written, str | Template):
        yield written if isinstance(written, str) else written.text
