"""Works out what a call of a plugin is confined to."""

from collections.abc import Iterator
from typing import Any

from ctxflow.plugins.confinement import Confinement
from ctxflow.runtime.state import RunState
from ctxflow.templates.template import Template, references_in
from ctxflow.values import texts_in


def confinement_of(run: RunState, written: Any) -> Confinement | None:
    """`written` has its arguments as the flow gives them. None if no request can affect those."""
    if not (run.flow.is_confined and any(references_in(written))):
        return None
    named, frame = {*_texts(written), *run.request.secrets.values()}, run
    while True:
        named.update(texts_in([each.default for each in frame.flow.inputs.values()]))
        if frame.caller is None:  # A sub-flow's file inputs may be made of any text.
            return Confinement(run.flow.folder, named | frame.input_files, run.flow.folders)
        frame = frame.caller


def _texts(written: Any) -> Iterator[str]:
    if isinstance(written, dict | list):
        for each in written.values() if isinstance(written, dict) else written:
            yield from _texts(each)
    elif isinstance(written, str | Template):
        yield written if isinstance(written, str) else written.text
