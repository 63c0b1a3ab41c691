"""Runs a converted model."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import ctranslate2
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

from ctxflow.errors import ModelError
from ctxflow.messages import Message, Reply
from ctxflow.models.local.chat_format import ChatFormat
from ctxflow.models.local.folders import CHAT_FILE
from ctxflow.models.remote_errors import overflow_error
from ctxflow.threads import compute_threads

# Small models can repeat themselves until the window is full.
_DEFAULT_REPLY_TOKENS = 1024


class Generator:
    def __init__(self, name: str, folder: Path) -> None:
        settings = json.loads((folder / CHAT_FILE).read_bytes())
        self._name = name
        self._window: int = settings["window"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._format = ChatFormat(self._tokenizer, settings)
        ends = (*settings["end_ids"], self._tokenizer.token_to_id(settings["eos_token"]))
        self._end_ids: set[int] = {end for end in ends if end is not None}
        ctranslate2.set_log_level(40)
        # Computing in int8 is a third faster, but it rounds activations too, and with that
        # SmolLM2-1.7B loses the thread and repeats itself.
        self._model = ctranslate2.Generator(
            str(folder), device="cpu", compute_type="float32", intra_threads=compute_threads()
        )

    def write(
        self,
        messages: Sequence[Message],
        parameters: Mapping[str, Any],
        on_text: Callable[[str], bool],
    ) -> Reply:
        """Blocks until the reply is whole. `on_text` hears each token; True from it stops."""
        prompt = self._format.tokens(messages)
        room = self._window - len(prompt)
        if room < 1:
            raise overflow_error(
                self._name, f"{len(prompt):,} tokens, and it takes {self._window:,}"
            )
        limit = min(room, parameters.get("max_output_tokens", _DEFAULT_REPLY_TOKENS))
        writer = _Writer(self._tokenizer, self._end_ids, parameters.get("stop", ()), on_text)
        temperature = parameters.get("temperature", 0)
        try:
            self._model.generate_batch(
                [prompt],
                max_length=limit,
                include_prompt_in_result=False,
                end_token=sorted(self._end_ids),
                sampling_topk=50 if temperature else 1,
                sampling_temperature=temperature or 1,
                sampling_topp=parameters.get("top_p", 1) if temperature else 1,
                callback=writer.take,
            )
        except (RuntimeError, MemoryError) as error:
            raise ModelError(f"{self._name} failed ({error}); try a shorter prompt") from None
        writer.flush()
        finish_reason = "stop" if writer.ended else "length"
        return Reply(self._name, writer.text, finish_reason, len(prompt), writer.tokens, 0.0)


class _Writer:
    """Turns tokens into whole characters, holding back what may yet become a stop text."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        end_ids: set[int],
        stops: Sequence[str],
        on_text: Callable[[str], bool],
    ) -> None:
        self.text = ""
        self.tokens = 0
        self.ended = False
        self._tokenizer = tokenizer
        self._decoder = DecodeStream(skip_special_tokens=True)
        self._end_ids = end_ids
        self._stops = stops
        self._on_text = on_text
        self._sent = 0

    def take(self, step: Any) -> bool:
        self.tokens += 1
        if step.token_id in self._end_ids:
            self.ended = True
            return True
        self.text += self._decoder.step(self._tokenizer, step.token_id) or ""
        if found := [at for stop in self._stops if (at := self.text.find(stop, self._sent)) >= 0]:
            self.text, self.ended = self.text[: min(found)], True
            return True
        return self.flush(hold=max(map(len, self._stops), default=1) - 1)

    def flush(self, hold: int = 0) -> bool:
        start, self._sent = self._sent, max(self._sent, len(self.text) - hold)
        return self._on_text(self.text[start : self._sent])
