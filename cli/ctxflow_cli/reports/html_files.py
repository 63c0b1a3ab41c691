"""Renders the reports that are HTML files. They have no scripts and fetch nothing."""

import os
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import jinja2

from ctxflow_cli.reports import formatting
from ctxflow_cli.reports.citations import citation_line
from ctxflow_cli.reports.formatting import Record
from ctxflow_cli.reports.translations import translator

_COLOURS = 8


def render_html(template: str, language: str = "en", **values: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": formatting.duration,
        "name": formatting.name_of,
        "as_text": partial(formatting.as_text, indent=2),
        "citation": citation_line,
    }
    environment.globals |= {"_": translator(language), "language": language}
    html = environment.get_template(template).render(formatting=formatting, **values)
    return html.encode("utf-8", "backslashreplace")


def write_html(path: Path, html: bytes) -> None:
    # A page holds inputs and prompts, so only its owner may read it, like a run's record.
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(html)


def colours_of(calls: Iterable[Record]) -> dict[str, int]:
    """Number the colour of each source that gave a part of these calls' prompts."""
    parts = (part for call in calls for message in call["messages"] for part in message["parts"])
    sources = dict.fromkeys(source for part in parts for source in part["sources"][:1])
    return {source: number % _COLOURS for number, source in enumerate(sources)}
