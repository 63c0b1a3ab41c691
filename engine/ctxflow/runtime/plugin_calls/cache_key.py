"""What a call of a plugin's function depends on, for the cache's keys."""

from collections.abc import Mapping
from typing import Any

from ctxflow.cache.fingerprints import fingerprint
from ctxflow.data.values import pack, texts_in
from ctxflow.language.input_types import resolve_path
from ctxflow.language.spec import FlowSpec
from ctxflow.plugins.producer import Producer
from ctxflow.runtime.run_state import RunState


def call_identity(run: RunState, producer: Producer, arguments: Mapping[str, Any]) -> object:
    identity = {
        "producer": [producer.name, producer.code_digest],
        "folder": folder_of(run.flow),
        "is_confined": run.flow.is_confined,
        "arguments": pack(dict(sorted(arguments.items()))),
        "files": [fingerprint(file) for file in given_files(run, producer, arguments)],
    }
    if producer.signature.context_name:
        request = run.request
        identity["context"] = [
            *(run.flow.agent, request.user, request.session, request.client),
            "" if run.flow.is_confined else str(run.flow.workspace),  # Each replica has its own.
            *(run.instance.snapshot.revision, request.resolver.identity()),
            [use.id for use in run.tool_uses[-1:]],
            [turn.to_dict() | {"at": ""} for turn in request.history],
            [[each.command, each.url] for each in run.flow.servers.values()],
        ]
    return identity


def folder_of(flow: FlowSpec) -> str:
    return str(flow.folder.resolve())


def given_files(run: RunState, producer: Producer, arguments: Mapping[str, Any]) -> list[str]:
    """Arguments that the producer takes as paths, and file inputs anywhere among them."""
    files = set(texts_in(arguments)) & run.input_files
    for name, value in arguments.items():
        parameter = producer.signature.parameters.get(name)
        if parameter and "path" in parameter.kinds and isinstance(value, str) and value:
            files.add(str(resolve_path(value, run.flow.folder)))
    return sorted(files)
