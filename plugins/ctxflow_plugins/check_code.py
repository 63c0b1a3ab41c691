"""The `check_code` producer."""

from typing import Any

import ctxflow
from ctxflow_plugins.tools.code_blocks import (
    block_for,
    code_problems,
    fence_problem,
    language_problem,
)


@ctxflow.producer
def check_code(blocks: list[dict[str, Any]], path: str | None = None) -> list[str]:
    """The reasons why a reply's code is unfit to save. With `path`, only that file's block."""
    if not blocks:
        return ["the reply has no fenced block of code"]
    chosen = blocks
    if path:
        block = block_for(path, blocks)
        if problem := language_problem(path, block):
            return [problem]
        chosen = [block | {"path": path}]
    problems = [fence_problem(block) for block in chosen]
    for block in chosen:
        name = block.get("path") or f"code.{block.get('language')}"
        code = str(block.get("code") or "")
        problems += code_problems(name, code) if code.strip() else [f"{name} is empty"]
    return list(filter(None, problems))
