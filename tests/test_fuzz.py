"""Seeded mutations of all that ctxflow parses. `tests/fuzz.py` goes on for longer."""

import io
import re
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from support.fuzz_targets import TARGETS, attempt, seeds

PIECES = [
    *rb"""null true -1 0 1e999 NaN 99999999999999999999999 [] {} [[ {{ }} {% %} "" " ' ` ``` : ,
    ; - ? &a *a !!binary <<: \ \ud800 \u0000 0000-00-00 9999-12-31T23:59:59-23:59 slots steps.x
    item | ( . <a> </v> ../""".split(),
    *(b"\0", b"\n", b"\r", b"\t", b"\xff", b"\xef\xbb\xbf", "：好²".encode(), b""),
]
_TOKEN = re.compile(rb'"[^"\n]{0,60}"|[\w.]+|\s+|.', re.DOTALL)


@st.composite
def mutated(draw, data):
    """A workbook is changed inside, since a damaged archive gets no further than its checksum."""
    if data.startswith(b"PK"):
        source, changed = zipfile.ZipFile(io.BytesIO(data)), io.BytesIO()
        chosen = draw(st.sampled_from(source.namelist()))
        with zipfile.ZipFile(changed, "w") as archive:
            for name in source.namelist():
                own = source.read(name)
                archive.writestr(name, draw(mutated(own)) if name == chosen else own)
        return changed.getvalue()
    tokens, chance = _TOKEN.findall(data), draw(st.randoms(use_true_random=True))
    for _ in range(chance.randint(1, 3)):
        piece = chance.choice(chance.choice([PIECES, PIECES, tokens]))
        at = chance.randrange(len(tokens))
        tokens[at] = chance.choice([piece, piece, b'"%s"' % piece, piece + tokens[at]])
    return b"".join(tokens)


@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(data=st.data())
def test_only_ctxflows_own_errors_come_out(name, data):
    target = TARGETS[name]
    attempt(target, data.draw(st.sampled_from(seeds(target)).flatmap(mutated)))


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds_themselves_are_read(name):
    for seed in seeds(TARGETS[name]):
        TARGETS[name](seed)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("table", "text\na\n".encode("utf-16") + b"a"),
        ("reply", rb'a: "\U99999999"'),
        ("reply", b"1" + b"0" * 400),
        ("flow", b"steps: {s: {prompt: x, schema: {pattern: 'a{99999999999999999999}'}}}"),
        ("flow", b"steps: {s: {prompt: x, checks: [{regex: '(?a)(?u)x'}]}}"),
        ("template", b"{{ inputs.map" + b".k" * 1500 + b" }}"),
    ],
    ids=lambda each: str(each)[:30],
)
def test_what_mutation_is_unlikely_to_reach(name, data):
    attempt(TARGETS[name], data)
