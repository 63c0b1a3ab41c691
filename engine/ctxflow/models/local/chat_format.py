"""Turns messages into the tokens that a model expects."""

import re
import uuid
from collections.abc import Sequence
from typing import Any, NoReturn

from jinja2 import TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer

from ctxflow.data.messages import Message
from ctxflow.errors import ModelError


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


class ChatFormat:
    """Applies a model's chat template, which is the only source of control tokens.

    One that is written in a message stays plain text, so that a user's input cannot end its turn
    and speak as the system.
    """

    def __init__(self, tokenizer: Tokenizer, settings: dict[str, Any]) -> None:
        self._tokenizer = tokenizer
        tokenizer.encode_special_tokens = True
        added = tokenizer.get_added_tokens_decoder().values()
        controls = sorted(
            (token.content for token in added if token.special), key=len, reverse=True
        )
        self._control = re.compile(f"({'|'.join(map(re.escape, controls)) or '(?!)'})")
        environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        names = {name: settings[name] for name in ("bos_token", "eos_token")}
        self._template = environment.from_string(
            settings["template"],
            {**names, "raise_exception": _refuse, "add_generation_prompt": True},
        )

    def tokens(self, messages: Sequence[Message]) -> list[str]:
        # The marker breaks up control tokens in messages until the template's own are split out.
        marker = uuid.uuid4().hex

        def escaped(message: Message) -> dict[str, str]:
            content = self._control.sub(lambda m: m[0][0] + marker + m[0][1:], message.content)
            return {"role": message.role, "content": content}

        try:
            rendered = self._template.render(messages=[escaped(each) for each in messages])
        except TemplateError as error:
            raise ModelError(f"the model's chat template refused these messages: {error}") from None
        tokens: list[str] = []
        for index, piece in enumerate(self._control.split(rendered)):
            if index % 2:
                tokens.append(piece)
            else:
                text = piece.replace(marker, "").encode("utf-8", "replace").decode()
                tokens += self._tokenizer.encode(text, add_special_tokens=False).tokens
        return tokens
