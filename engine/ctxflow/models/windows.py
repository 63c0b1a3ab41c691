"""A model's context window, and how much of it a text takes."""

from dataclasses import dataclass

from ctxflow.models.registry import backend_for
from ctxflow.models.resolver import Model

_DEFAULT_REPLY_TOKENS = 1024


@dataclass(frozen=True, slots=True)
class Window:
    tokens: int
    reply: int
    """The tokens that are reserved for the reply."""

    @property
    def prompt(self) -> int:
        return self.tokens - self.reply


def window_of(model: Model, own: int | None = None) -> Window | None:
    """Return the model's window, or None if it is not known. `own` is a step's `window`."""
    stated = own or model.window
    tokens = stated or backend_for(model.name).window(model)
    if not tokens:
        return None
    reply = model.parameters.get("max_output_tokens") or min(_DEFAULT_REPLY_TOKENS, tokens // 4)
    # Some providers count the reply separately, and the catalog does not say which ones.
    return Window(tokens, reply if stated else min(reply, tokens // 2))


def token_upper_bound(text: str) -> int:
    """Count a text's bytes. No token is shorter, so most texts need no tokenizer to fit."""
    return len(text.encode("utf-8", "replace"))


def count_tokens(model: Model, text: str) -> int:
    return backend_for(model.name).count_tokens(model, text)
