"""Scripts what the model says, whatever the wire format."""

import hashlib
import json
import re
from dataclasses import dataclass

THOUGHT = "The request is clear, so I will look at what is there and then answer it in full. " * 4
ANSWER = (
    "Here is the change. It keeps the public names, and adds a check for an empty list. " * 4
    + "\n\n```python\n# stats.py\ndef average(values):\n    if not values:\n"
    + "        raise ValueError('no values')\n    return sum(values) / len(values)\n```\n"
)


class Refusal(Exception):
    """The provider would answer this request with a 400."""


def require(condition, message):
    if not condition:
        raise Refusal(message)


@dataclass
class Prompt:
    system: str
    may_call_tools: bool
    rounds_done: int
    schema: dict | None = None
    """The schema that the provider holds the reply to."""


@dataclass
class Turn:
    text: str = ""
    call: tuple | None = None
    number: int = 0


def author(prompt, rounds, call):
    if prompt.may_call_tools and prompt.rounds_done < rounds:
        return Turn(call=call, number=prompt.rounds_done)
    asked = re.search(r"It must fit this JSON Schema:\n(.*)", prompt.system)
    schema = prompt.schema or (asked and json.loads(asked[1]))
    return Turn(json.dumps(instance(schema)) if schema else ANSWER)


def instance(schema):
    if "enum" in schema:
        return schema["enum"][0]
    if schema.get("type") == "object":
        named = {name: instance(each) for name, each in schema.get("properties", {}).items()}
        return named or ({} if schema.get("additionalProperties") is False else {"any": 1})
    if schema.get("type") == "array":
        return [instance(schema["items"])] * schema.get("minItems", 0)
    return {"boolean": True, "integer": 1, "number": 1}.get(schema.get("type"), "A short reply.")


def pieces(text):
    return re.findall(r"\s*\S+|\s+", text)


def signature(*signed):
    return hashlib.sha512(json.dumps(signed, sort_keys=True).encode()).hexdigest() * 3
