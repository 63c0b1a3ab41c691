"""The results of `ctxflow test` as JUnit XML."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

if TYPE_CHECKING:
    import ctxflow

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


@dataclass
class Suite:
    name: str
    cases: list["ctxflow.testing.CaseResult"] = field(default_factory=list)
    error: str | None = None
    """Why its cases could not be run."""


def write_junit(suites: Sequence[Suite], path: Path) -> None:
    root = Element("testsuites")
    for suite in suites:
        element = _add(
            *(root, "testsuite", suite.name),
            tests=len(suite.cases) + bool(suite.error),
            failures=sum(bool(case.failures) for case in suite.cases),
            errors=int(bool(suite.error)),
            time=f"{sum(case.seconds for case in suite.cases):.3f}",
        )
        if suite.error:
            _explain(
                _add(element, "testcase", "loading", classname=suite.name), "error", suite.error
            )
        for case in suite.cases:
            own = _add(
                element, "testcase", case.name, classname=suite.name, time=f"{case.seconds:.3f}"
            )
            if case.failures:
                _explain(own, "failure", "\n".join(case.failures))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add(parent: Element, tag: str, name: str, **attributes: object) -> Element:
    named = {"name": name, **attributes}.items()
    return SubElement(parent, tag, {key: _legal(str(value)) for key, value in named})


def _explain(case: Element, tag: str, text: str) -> None:
    SubElement(case, tag, message=_legal(text.partition("\n")[0])).text = _legal(text)


def _legal(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
