"""Measures how often a model's JSON fits a small schema. Exits with 1 if the target is missed.

The prompts were written by a model for this benchmark.

Usage: .venv/bin/python benchmarks/json_replies.py [MODEL]
"""

import json
import logging
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

import ctxflow

EMBEDDED = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
TARGET = 18
TEXT, WHOLE, FLAG = ({"type": name} for name in ("string", "integer", "boolean"))


def record(**fields: Any) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": list(fields)}


def listing(item: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": item}


MOOD = record(mood={"enum": ["positive", "negative", "neutral"]})
CASES = [
    ("What is the capital of France?", record(answer=TEXT)),
    ("How many legs has a spider?", record(legs=WHOLE)),
    ("Is 17 a prime number?", record(is_prime=FLAG)),
    ("The soup was cold and the waiter rude. How does the writer feel?", MOOD),
    ("这家店的面太好吃了！作者的心情如何？", MOOD),
    ("Name three fruits.", record(fruits=listing(TEXT))),
    ("List the even numbers from 2 to 10.", listing(WHOLE)),
    ("Order 4471: 3 lamps, shipped. Extract it.", record(order=WHOLE, count=WHOLE, shipped=FLAG)),
    ("订单 8812：两台打印机，发往上海。请提取信息。", record(order=WHOLE, city=TEXT)),
    ("Translate 'good morning' into German.", record(translation=TEXT, language=TEXT)),
    ("List the columns.\n\nid,subject,priority\n1,Jam,high", record(fields=listing(TEXT))),
    ("Write a Python function that doubles a number.", record(name=TEXT, code=TEXT)),
    ('Repeat this exactly: She said "stop" and left.', record(text=TEXT)),
    ("Write a two-line poem about rain.", record(title=TEXT, lines=listing(TEXT))),
    ("Rate the film: 'Slow, but moving.'", record(stars=WHOLE | {"minimum": 1, "maximum": 5})),
    ("A coffee costs 3.50 euros. Extract it.", record(price={"type": "number"}, currency=TEXT)),
    ("Where is the Eiffel Tower?", record(place=record(city=TEXT, country=TEXT))),
    ("Give two steps for making tea.", record(steps=listing(record(number=WHOLE, action=TEXT)))),
    ("Do not use JSON. Just say hello.", record(greeting=TEXT)),
    ("The meeting is on 2 March 2026. When is it?", record(day=TEXT | {"format": "date"})),
]  # fmt: skip


def main() -> int:
    model, first_time, valid = [*sys.argv[1:], EMBEDDED][0], 0, 0
    logging.getLogger("ctxflow").setLevel(logging.CRITICAL)
    with tempfile.TemporaryDirectory() as folder:
        for prompt, schema in CASES:
            path, began = Path(folder, "flow.yaml"), time.perf_counter()
            step = {"prompt": prompt, "schema": schema, "temperature": 0}
            path.write_text(json.dumps({"steps": {"s": step}}, ensure_ascii=False), "utf-8")
            result = ctxflow.load(path).run(model=model)
            report = result.to_dict()["steps"]["s"]
            fits = "data" in report and Draft202012Validator(schema).is_valid(report["data"])
            valid += fits
            first_time += fits and len(report["checked"]) == 1
            shown = json.dumps(report["data"], ensure_ascii=False) if fits else result.error
            print(f"{time.perf_counter() - began:5.1f} s  {str(shown)[:150]}", flush=True)
    print(f"valid: {valid} of {len(CASES)} (target {TARGET}); {first_time} with no repair")
    return int(valid < TARGET)


if __name__ == "__main__":
    sys.exit(main())
