"""Reads litellm's stream, together with what litellm leaves out of it."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ctxflow.models.remote.replies import ReplyReader


async def read_stream(stream: Any, reader: ReplyReader, *, skips_wrapper: bool) -> None:
    """Read a stream to its end, and close it.

    Most of litellm's time goes into the wrapper around the provider's parser, which serves its
    callbacks. If `skips_wrapper`, the parser's chunks are read instead.
    """
    try:
        await stream.fetch_stream()
        parser = stream.completion_stream
        has_raw_chunks = hasattr(parser, "chunk_parser")
        if has_raw_chunks:
            parser.chunk_parser = _watching(parser.chunk_parser, reader)
        if skips_wrapper:
            add = reader.add_content if has_raw_chunks else reader.add
            async for chunk in parser:
                add(_plain(chunk))
        else:
            if not has_raw_chunks:
                stream.chunk_creator = _watching(stream.chunk_creator, reader)
            await _read_wrapped(stream, reader)
    finally:
        with suppress(Exception):
            await stream.aclose()


async def _read_wrapped(stream: Any, reader: ReplyReader) -> None:
    # A reply may rightly repeat one chunk, such as `null,`, hundreds of times.
    stream.raise_on_model_repetition = lambda: None
    async for chunk in stream:
        data = _plain(chunk)
        # The wrapper makes up a last chunk with `stop` for a stream that merely ended.
        if not (stream.received_finish_reason or stream.intermittent_finish_reason):
            data["choices"] = [each | {"finish_reason": None} for each in data.get("choices", ())]
            if not any(any(each.get("delta", {}).values()) for each in data["choices"]):
                continue
        reader.add_content(data)


def _watching(parse: Callable[..., Any], reader: ReplyReader) -> Callable[..., Any]:
    """Show the reader each chunk before litellm drops its refusal and renames its finish."""

    def watched(chunk: Any, **options: Any) -> Any:
        reader.add_ending(chunk if isinstance(chunk, Mapping) else _plain(chunk))
        return parse(chunk, **options)

    return watched


def _plain(chunk: Any) -> dict[str, Any]:
    """Return a chunk as a dict. A parser's plain dict or None stands for an empty line."""
    if not hasattr(chunk, "model_dump"):
        return {}
    return dict(chunk.model_dump(exclude_none=True, warnings=False))
