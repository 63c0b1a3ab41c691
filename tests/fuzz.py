"""Coverage-guided fuzzing, by hand: pip install atheris; python tests/fuzz.py TARGET [SECONDS]"""

import logging
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["ctxflow", "ctxflow_plugins", "ctxflow_cli"]):
    import ctxflow.api.flow
    import ctxflow.api.user_context  # noqa: F401
    from support.fuzz_targets import TARGETS, attempt, seeds

target, seconds = TARGETS[sys.argv[1]], (sys.argv[2:] or ["600"])[0]
os.chdir(tempfile.mkdtemp(prefix="ctxflow-fuzz-"))
os.environ |= {"CTXFLOW_HOME": str(Path("home").absolute()), "CTXFLOW_EMBEDDING_MODEL": "none"}
logging.disable()
Path("corpus").mkdir()
for number, seed in enumerate(seeds(target)):
    Path("corpus", str(number)).write_bytes(seed)
print("an input that fails is saved in", Path.cwd())
options = ["corpus", f"-max_total_time={seconds}", "-timeout=20"]
atheris.Setup([sys.argv[0], *options], partial(attempt, target))
atheris.Fuzz()
