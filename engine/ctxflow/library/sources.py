"""Finds the library's template files. They are read anew each time, so edits apply at once."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ctxflow.data import limits
from ctxflow.errors import InputError
from ctxflow.errors.diagnostics import Findings, Source
from ctxflow.language.yaml_reader import parse_yaml
from ctxflow.plugins.text_files import read_text

_PACKAGE = Path(__file__).parent.parent
_CONFIG_FILES = ("CODEAGENT.md", "AGENTS.md")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n.*?\n(?=---[ \t]*(?:\n|\Z))", re.DOTALL)
# The id is found without parsing the YAML, so that an override with a syntax error is reported
# instead of being silently replaced by the built-in template.
_ID = re.compile(r"""(?:^|\A\s*\{\s*)["']?id["']? *[:：]\s*["']?([^\s"',}]+)""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class TemplateFile:
    id: str
    path: Path
    text: str
    rank: int
    """The index of its location, 0 for built-in. At equal priority, the highest rank wins."""


def workspace_at(given: str | os.PathLike[str] | None) -> Path:
    """Return the absolute path of the workspace, which defaults to the current folder."""
    folder = Path(given or ".").expanduser().absolute()
    if given and not os.path.isdir(folder):  # noqa: PTH112  (unlike Path.is_dir, it never raises)
        raise InputError(f"the workspace {given} is not a folder; check the path")
    return folder


def built_in_folder() -> Path:
    """Return the built-in templates' folder: in the package, or under `flows` in a checkout."""
    packaged = _PACKAGE / "built_in_templates"
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / "flows" / "templates"


def template_files(projects: Iterable[Path], findings: Findings) -> list[TemplateFile]:
    locations = [built_in_folder().resolve()]
    for project in dict.fromkeys(each.resolve() for each in projects):
        locations += [project / "templates", *_named_in_config(project, findings)]
    found: dict[Path, TemplateFile] = {}
    for rank, location in enumerate(dict.fromkeys(locations)):
        for path in _yaml_files(location):
            try:
                text = read_text(path, max_bytes=limits.YAML_BYTES)
            except InputError as error:
                findings.warning(Source(str(path), "").at(0), f"this file is skipped: {error}")
                continue
            if id := _ID.search(text):
                found[path] = TemplateFile(id[1], path, text, rank)
            elif path == location or re.search(r"^content:", text, re.MULTILINE):
                findings.warning(Source(str(path), "").at(0), "this has no `id`", "add one")
    return list(found.values())


def _yaml_files(location: Path) -> Iterator[Path]:
    if os.path.isfile(location):  # noqa: PTH113
        yield location
    for parent, folders, names in os.walk(location):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith((".yaml", ".yml")) and not name.startswith("."):
                yield Path(parent, name)


def _named_in_config(project: Path, findings: Findings) -> Iterator[Path]:
    """Yield the paths listed under `templates` in the front matter of the project's config."""
    config = next((project / n for n in _CONFIG_FILES if os.path.isfile(project / n)), None)  # noqa: PTH113
    try:
        front = config and _FRONT_MATTER.match(read_text(config, max_bytes=limits.YAML_BYTES))
    except InputError as error:
        findings.warning(Source(str(config), "").at(0), f"this file is skipped: {error}")
        return
    if not front or not re.search(r"^templates *:", front[0], re.MULTILINE):
        return
    document = parse_yaml(Source(str(config), front[0]), findings)
    for item in document.elements("templates") if document else ():
        path = Path(os.path.realpath(project / str(item.plain()).replace("\0", "")))
        if isinstance(item.value, str) and path.is_relative_to(project) and os.path.exists(path):  # noqa: PTH110
            yield path
        elif item.value is not None:
            fix = "list files or folders inside this project, as in `templates: [prompts]`"
            findings.error(item.at, f"there is no such template file in {project}", fix)
