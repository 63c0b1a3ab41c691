"""Finds and binds the `:name` parameters in a query."""

import json
import re
from collections.abc import Mapping
from typing import Any

import ctxflow

_TOKEN = re.compile(
    r"""(?P<quoted>'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/)"""
    r"|\bin\s*(?P<bracket>\(\s*)?:(?P<listed>[^\W\d]\w*)(?(bracket)\s*\))"
    r"|(?<![:\w]):(?P<name>[^\W\d]\w*)(?P<cast>::)?",
    re.IGNORECASE | re.DOTALL,
)


def prepare(
    query: str, params: Mapping[str, Any], *, for_sqlalchemy: bool
) -> tuple[str, dict[str, Any]]:
    """Return the query with each `IN :list` expanded, and the values to bind.

    No value is ever put into the query's text.
    """
    bound: dict[str, Any] = {}
    used = set()

    def rewrite(token: re.Match[str]) -> str:
        if token["quoted"]:  # SQLAlchemy looks for parameters even in strings and comments.
            return token[0].replace(":", "\\:") if for_sqlalchemy else token[0]
        name = token["name"] or token["listed"]
        if name not in params:
            raise ctxflow.ProducerError(f"the query has :{name}; give it under `params`")
        used.add(name)
        value = params[name]
        if token["listed"]:
            values = value if isinstance(value, list) else [value]
            items = {f"{name}__{index}": item for index, item in enumerate(values)}
            bound.update(items)
            empty = "SELECT NULL WHERE 1 = 0"
            return f"IN ({', '.join(f':{each}' for each in items) or empty})"
        bound[name] = value
        return f"(:{name})::" if token["cast"] else token[0]

    text = _TOKEN.sub(rewrite, query)
    if unused := sorted(params.keys() - used):
        raise ctxflow.ProducerError(
            f"the query does not use `{unused[0]}`; write :{unused[0]} outside any quotes, as in "
            f"LIKE '%' || :{unused[0]} || '%'"
        )
    return text, {
        name: json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value
        for name, value in bound.items()
    }
