"""Runs excel2admin's English sample on an embedded model, and prints its speed and memory.

Usage: .venv/bin/python benchmarks/embedded.py [local/OWNER/REPO]
"""

import resource
import sys
from pathlib import Path

import ctxflow

FLOWS = Path(__file__).parent.parent / "flows"


def main() -> int:
    model = sys.argv[1] if sys.argv[1:] else "local/HuggingFaceTB/SmolLM2-360M-Instruct"
    flow = ctxflow.load(FLOWS / "excel2admin.yaml")
    seen: list[ctxflow.events.Event] = []
    result = flow.run(
        flow.read_inputs(FLOWS / "excel2admin/inputs.json"), model=model, on_event=seen.append
    )
    if result.error:
        return 1
    called, first, replied = (
        next(event.at_ms for event in seen if isinstance(event, kind)) / 1000
        for kind in (
            ctxflow.events.ModelCalled,
            ctxflow.events.TextStreamed,
            ctxflow.events.ModelReplied,
        )
    )
    usage = result.to_dict()["usage"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # KiB on Linux
    print(result.output)
    print(
        f"ready after {called:.1f} s; "
        f"read {usage['input_tokens']} tokens in {first - called:.1f} s; "
        f"wrote {usage['output_tokens'] / (replied - first):.1f} tokens/s; "
        f"peak memory {peak:.1f} GB"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
