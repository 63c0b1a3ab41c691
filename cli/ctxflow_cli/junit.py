"""Writes the results of `ctxflow test` as JUnit XML."""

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
    """The test results of one flow."""

    name: str
    cases: list["ctxflow.testing.CaseResult"] = field(default_factory=list)
    error: str | None = None
    """The error that prevented the cases from running, if any."""


def write_junit(suites: Sequence[Suite], path: Path) -> None:
    root = Element("testsuites")
    for suite in suites:
        element = _add_element(
            root,
            "testsuite",
            suite.name,
            tests=len(suite.cases) + bool(suite.error),
            failures=sum(bool(case.failures) for case in suite.cases),
            errors=int(bool(suite.error)),
            time=f"{sum(case.seconds for case in suite.cases):.3f}",
        )
        if suite.error:
            _add_problem(
                _add_element(element, "testcase", "loading", classname=suite.name),
                "error",
                suite.error,
            )
        for case in suite.cases:
            testcase = _add_element(
                element, "testcase", case.name, classname=suite.name, time=f"{case.seconds:.3f}"
            )
            if case.failures:
                _add_problem(testcase, "failure", "\n".join(case.failures))
    indent(root)
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(root).write(path, encoding="utf-8", xml_declaration=True)


def _add_element(parent: Element, tag: str, name: str, **attributes: object) -> Element:
    named = {"name": name, **attributes}.items()
    return SubElement(parent, tag, {key: _escape_invalid(str(value)) for key, value in named})


def _add_problem(case: Element, tag: str, text: str) -> None:
    SubElement(case, tag, message=_escape_invalid(text.partition("\n")[0])).text = _escape_invalid(
        text
    )


def _escape_invalid(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
