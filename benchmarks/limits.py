"""Tries each documented limit from just under and from over, with memory and time capped.

Input under a limit must work, and input over it must be refused in words that name the limit.
"""

import json
import os
import resource
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from measuring import own_home

MIB = 2**20
MEMORY, SECONDS = 4096 * MIB, 180
SAMPLE = Path(__file__).parent.parent / "flows/excel2admin/tickets.xlsx"

Make = Callable[[int], list[str]]


def run(text: str, *more: str, **files: str) -> list[str]:
    for name, content in {"flow.yaml": text, **files}.items():
        Path(name).write_text(content)
    return ["run", "flow.yaml", "--model", "echo", *more]


def length_of(producer: str, argument: str = "file") -> str:
    slot = f"{{use: {producer}, with: {{{argument}: data}}}}"
    return f"{{slots: {{a: {slot}}}, output: '{{{{ slots.a | length }}}}'}}"


def nodes(count: int) -> list[str]:
    return run("steps:\n" + "".join(f"  s{n}: {{prompt: x}}\n" for n in range(count)))


def aliases(count: int) -> list[str]:
    return run(f"output: {{a: &a {[1] * 1000}, b: [{', '.join(['*a'] * (count // 1000 - 1))}]}}")


def sub_flows(count: int) -> list[str]:
    steps = "".join(f"  s{n}: {{flow: sub}}\n" for n in range(count))
    return run(f"steps:\n{steps}", sub="output: x")


def depth(count: int) -> list[str]:
    files = {f"f{n}": f"steps: {{s: {{flow: f{n + 1}}}}}" for n in range(1, count)}
    return run("steps: {s: {flow: f1}}", **files, **{f"f{count}": "output: x"})


def unpacked(size: int) -> list[str]:
    command = run(length_of("csv"))
    with zipfile.ZipFile(SAMPLE) as old, zipfile.ZipFile("data", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            padding = b" " * size * name.endswith("sheet1.xml")
            new.writestr(name, old.read(name).replace(b"<sheetData>", padding + b"<sheetData>"))
    return command


def knowledge(size: int) -> list[str]:
    Path("data").mkdir()
    for number in range(8):
        Path(f"data/{number}.md").write_text("Some words.\n" * (size // 96))
    return run(length_of("knowledge", "path"))


def remembered(size: int) -> list[str]:
    flow = "{inputs: {f: {type: file, remember: session}}, output: x}"
    return run(flow, "--session", "s", "-i", "f=data", data="x" * size)


def imported(size: int) -> list[str]:
    turn = {"session": "s", "role": "tool", "at": "2026-01-01", "content": "word " * 20_000}
    with Path("data").open("w") as file:
        file.writelines(json.dumps(turn | {"id": n}) + "\n" for n in range(size // 100_100))
    return ["context", "import", "data", "--no-embed"]


def cases() -> Iterator[tuple[str, Make, int, int]]:
    """Yield each limit's name and command, with one size under the limit and one over it."""
    each = "steps: {s: {for_each: 'range(%d) | list', prompt: x}}"
    inner = "{%% for b in range(999) %%}{%% endfor %%}"
    loops = "output: '{%% for a in range(%d) %%}" + inner + "{%% endfor %%}'"
    given = "{inputs: {a: {}}, output: '{{ inputs.a | length }}'}"
    yield "a flow's bytes", lambda n: run("output: x\n#" + "x" * n), 8 * MIB - 99, 8 * MIB
    yield "YAML's values", aliases, 495_000, 505_000
    yield "nesting", lambda n: run("output: {a: " + "[" * n + "]" * n + "}"), 60, 100_000
    yield "slots and steps", nodes, 20_000, 20_001
    yield "sub-flows", sub_flows, 200, 201
    yield "their depth", depth, 8, 9
    yield "items", lambda n: run(each % n), 10_000, 10_001
    yield (
        "rounds",
        lambda n: run(f"steps: {{s: {{repeat: {{max: {n}, steps: {{t: {{prompt: x}}}}}}}}}}"),
        1000,
        1001,
    )
    yield (
        "a prompt",
        lambda n: run(f"steps: {{s: {{prompt: \"{{{{ 'x' * {n} }}}}\"}}}}"),
        15_999_000,
        10**12,
    )
    yield "a template's loops", lambda n: run(loops % n), 990, 100_000
    yield "an input", lambda n: run(given, "-i", "a=@data", data="x" * n), 64 * MIB, 64 * MIB + 1
    yield (
        "a CSV file",
        lambda n: run(length_of("csv"), data=("x" * 1022 + ",\n") * n),
        65_536,
        65_537,
    )
    yield (
        "its cells",
        lambda n: run(length_of("csv"), data=("a," * 9 + "b\n") * n),
        500_000,
        500_001,
    )
    yield "a workbook, unpacked", unpacked, 255 * MIB, 257 * MIB
    yield "knowledge", knowledge, 15_900_000, 16_100_000
    yield "a remembered file", remembered, 64 * MIB, 64 * MIB + 1
    yield "an import", imported, 511 * MIB, 514 * MIB
    yield "a name", lambda n: run("output: x", "--user", "名" * n), 200, 201


def attempt(make: Make, size: int, *, is_over: bool) -> tuple[str, bool]:
    with own_home() as home:
        os.chdir(home)
        command = [sys.executable, "-m", "ctxflow_cli", *make(size)]

        def cap() -> None:
            resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
            resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))

        began = time.monotonic()
        done = subprocess.run(command, preexec_fn=cap, capture_output=True, text=True)
        os.chdir("/")
    said = done.stderr[-2000:]
    is_refused = done.returncode in (1, 2) and any(
        w in said for w in ("limit", "at most", "levels")
    )
    is_right = "Traceback" not in said and (is_refused if is_over else done.returncode == 0)
    return f"{time.monotonic() - began:.1f} s" + (
        "" if is_right else f" WRONG {said[-300:]}"
    ), is_right


def main() -> int:
    are_right = []
    for name, make, under, over in cases():
        if not sys.argv[1:] or name in sys.argv[1:]:
            tries = attempt(make, under, is_over=False), attempt(make, over, is_over=True)
            print(f"{name}: works in {tries[0][0]}; refused in {tries[1][0]}", flush=True)
            are_right += [is_right for _, is_right in tries]
    return int(not all(are_right))


if __name__ == "__main__":
    sys.exit(main())
