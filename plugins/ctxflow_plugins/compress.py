"""The `compress` producer."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge

import ctxflow
from ctxflow_plugins.documents.passages import passages, sentences
from ctxflow_plugins.summaries.extractive import extract
from ctxflow_plugins.summaries.transcripts import Exchange, as_parts, transcript

INSTRUCTIONS = (
    "You keep the running summary of a conversation. Rewrite the summary so that it also covers "
    "the new messages. Keep names, numbers, decisions, preferences and open questions. Write in "
    "the conversation's language, and reply with the summary alone."
)
HEADING = "Summary of the earlier conversation:"

# A compaction leaves about half of the cap free, so the next one is many turns away.
_SUMMARY_SHARE = 0.25
_RECENT_SHARE = 0.25
_PER_MESSAGE = 5
# At most this much is folded into the summary at once, so that a small model can read it.
_BATCH_TOKENS = 3000
_ROOM_TO_THINK = 1024


@ctxflow.producer(ahead=True)
async def compress(
    context: ctxflow.RunContext,
    max_tokens: Annotated[int, Ge(40)] = 2000,
    strategy: Literal["model", "extractive"] = "model",
    model: str = "default",
    prompt: str | None = None,
) -> ctxflow.Text:
    """The session within `max_tokens`: a rolling summary, then recent turns word for word.

    Fields: messages, summary.
    """
    compression = _Compression(context, max_tokens, model if strategy == "model" else None, prompt)
    state = await asyncio.to_thread(compression.read)
    if state.to_fold:
        async with context.memory.summarising(compression.recipe):
            state = await asyncio.to_thread(compression.read)  # Whoever had it may have done it.
            state = await compression.fold(state)
    parts = as_parts(state.recent)
    if state.summary:
        parts.insert(0, ctxflow.Part(_headed(state.summary), _as_exchange(state.summary), -1))
    return ctxflow.Text.from_parts("messages", parts, summary=state.summary)


def _headed(summary: str) -> str:
    return f"{HEADING}\n{summary}\n"


def _as_exchange(summary: str) -> Exchange:
    """Not a system message: it is made from what users and tools said, and has their standing."""
    return [{"role": "user", "content": _headed(summary).rstrip()}]


@dataclass(frozen=True)
class _State:
    summary: str
    to_fold: list[Exchange]
    recent: list[Exchange]


class _Compression:
    def __init__(
        self, context: ctxflow.RunContext, cap: int, model: str | None, prompt: str | None
    ) -> None:
        self._context = context
        self._cap = cap
        self._model = model
        self._instructions = prompt or INSTRUCTIONS
        self._summary_room = int(cap * _SUMMARY_SHARE)
        self.recipe = json.dumps(["compress", cap, model, prompt])

    def read(self) -> _State:
        stored = self._context.memory.summary(self.recipe)
        exchanges = stored.since
        whole = [_as_exchange(stored.text), *exchanges] if stored.text else exchanges
        # A token is never less than a byte, so a short history needs no tokenizer.
        most = sum(len(_measured(each).encode()) + _PER_MESSAGE * len(each) for each in whole)
        if most <= self._cap or self._fitting(whole, self._cap) == len(whole):
            return _State(stored.text, [], exchanges)
        room = self._cap - self._summary_room - self._size(_as_exchange("")) - 2
        turns = [at for at, each in enumerate(exchanges) if each[0]["role"] == "user"]
        start = len(exchanges) - self._fitting(exchanges, int(self._cap * _RECENT_SHARE))
        # The last turn stays word for word if it possibly can. None is ever split.
        if turns and turns[-1] >= len(exchanges) - self._fitting(exchanges, room):
            start = min(start, turns[-1])
        asked = next((at for at in turns if at >= start), len(exchanges)) if turns else start
        summary = self._clipped(stored.text)  # It may have been counted by another model.
        return _State(summary, exchanges[:asked], exchanges[asked:])

    async def fold(self, state: _State) -> _State:
        """The summary is saved after each batch, so a long backlog is never begun anew."""
        summary, by_model, saves = state.summary, self._model is not None, True
        for batch in await asyncio.to_thread(lambda: list(self._batches(state.to_fold))):
            if by_model:
                try:
                    summary = await self._ask_model(summary, batch)
                except ctxflow.ModelError as error:
                    ctxflow.warn(f"using an extract in place of a summary for now: {error}")
                    by_model = saves = False
            if not by_model:
                count = self._context.count_tokens
                summary = self._clipped(
                    await asyncio.to_thread(extract, summary, batch, self._summary_room, count)
                )
            if saves:
                await asyncio.to_thread(
                    self._context.memory.save_summary, self.recipe, summary, batch[-1][-1]["id"]
                )
        return _State(summary, [], state.recent)

    async def _ask_model(self, summary: str, batch: list[Exchange]) -> str:
        assert self._model is not None
        text = "\n".join(map(transcript, batch))
        is_huge = len(batch) == 1 and self._size(batch[0]) > _BATCH_TOKENS
        for piece in passages(text, _BATCH_TOKENS * 2) if is_huge else [text]:
            before = f"Summary so far:\n{summary}\n\n" if summary else ""
            task = f"Write the summary, in at most {self._summary_room // 2} words."
            reply = await self._context.complete(
                f"{before}New messages:\n{piece}\n\n{task}",
                system=self._instructions,
                model=self._model,
                max_output_tokens=self._summary_room + _ROOM_TO_THINK,
            )
            if not (written := reply.strip()):
                raise ctxflow.ModelError("the model gave no summary")
            summary = self._clipped(written)
            if summary != written:
                ctxflow.warn(
                    f"the model's summary was cut to its share of {self._summary_room:,} tokens"
                )
        return summary

    def _batches(self, exchanges: list[Exchange]) -> Iterator[list[Exchange]]:
        batch: list[Exchange] = []
        room = _BATCH_TOKENS
        for exchange in exchanges:
            if (size := self._size(exchange)) > room and batch:
                yield batch
                batch, room = [], _BATCH_TOKENS
            batch.append(exchange)
            room -= size
        if batch:
            yield batch

    def _fitting(self, exchanges: list[Exchange], room: int) -> int:
        """How many of the last ones fit."""
        for count, exchange in enumerate(reversed(exchanges)):
            room -= self._size(exchange)
            if room < 0:
                return count
        return len(exchanges)

    def _size(self, exchange: Exchange) -> int:
        return self._context.count_tokens(_measured(exchange)) + _PER_MESSAGE * len(exchange)

    def _clipped(self, summary: str) -> str:
        """To whole sentences, or if not even one fits, to a part of it."""
        pieces = sentences(summary[: self._summary_room * 20])
        while pieces and self._context.count_tokens("".join(pieces)) > self._summary_room:
            only = pieces[0][: len(pieces[0]) * 9 // 10]
            pieces = pieces[: len(pieces) * 15 // 16] or ([only] if only else [])
        return "".join(pieces).strip()


def _measured(exchange: Exchange) -> str:
    """No smaller than the exchange is, whether it is printed or sent as messages."""
    calls = exchange[0].get("tool_calls")
    return transcript(exchange) + (json.dumps(calls, ensure_ascii=False) if calls else "")
