"""Looks up library templates by id, and validates them and their uses."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ctxflow.errors.diagnostics import Findings, Position, Source, meant_names, suggest
from ctxflow.language.spec import TemplateUse
from ctxflow.library.definition import BUILT_IN_VARIABLES, Definition, parse_definition
from ctxflow.library.sources import TemplateFile, template_files
from ctxflow.templates.template import Template, without_contents

BUILT_IN = "built-in"


class TemplateCatalog:
    """A snapshot of the built-in templates and those of some projects."""

    def __init__(self, projects: Iterable[Path], findings: Findings) -> None:
        """Between templates of the same id and priority, that of the later project wins."""
        self._files: dict[str, list[TemplateFile]] = {}
        self._chosen: dict[str, Definition] = {}
        for file in template_files(projects, findings):
            self._files.setdefault(file.id, []).append(file)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._files))

    def __getitem__(self, id: str) -> Definition:
        if id not in self._chosen:
            self._chosen[id] = self.candidates(id)[0]
        return self._chosen[id]

    def __setitem__(self, id: str, definition: Definition) -> None:
        self._chosen[id] = definition

    def candidates(self, id: str) -> list[Definition]:
        """Return the definition that is in effect, followed by those that it overrides."""
        ranked = sorted(self._files[id], key=_precedence, reverse=True)
        return [
            _parsed(file) if file.rank else replace(_parsed(file), source=BUILT_IN)
            for file in ranked
        ]

    def file_text(self, id: str) -> str:
        """Return the text of the file that is in effect for a template."""
        return max(self._files[id], key=_precedence).text

    def needed(self, ids: Iterable[str]) -> list[Definition]:
        """Return these templates and all that they include, directly or indirectly."""
        found: dict[str, Definition] = {}
        pending = list(ids)
        while pending:
            if (id := pending.pop()) not in found and id in self._files:
                found[id] = self[id]
                pending += (include.id for include in self[id].content.includes)
        return list(found.values())

    def check_use(self, use: TemplateUse, findings: Findings) -> None:
        """Check a template, and the arguments that a step gives it."""
        if not self.check(use.id.text, use.id.at, findings):
            return
        id, variables = use.id.text, self[use.id.text].variables
        overridden = {n: v for each in self.candidates(id)[1:] for n, v in each.variables.items()}
        for name, value in use.arguments.items():
            if name in overridden and name not in variables:
                if overridden[name].required:
                    message = f"{self[id].source} overrides `{id}`, and does not use `{name}`"
                    findings.warning(use.positions[name], message, "declare that variable there")
            elif name not in variables:
                fix = suggest(name, variables, "remove it")
                findings.error(use.positions[name], f"`{id}` has no variable `{name}`", fix)
            elif not isinstance(value, Template):
                try:
                    variables[name].convert(without_contents(value))
                except ValueError as error:
                    findings.error(use.positions[name], f"`{name}` {error}", "change the value")
        given = meant_names(use.arguments, variables)
        for name, variable in variables.items():
            if variable.required and name not in given:
                message = f"template `{id}` ({self[id].source}) needs the variable `{name}`"
                findings.error(use.id.at, message, f"add `{name}` under `with`")

    def check(self, id: str, at: Position, findings: Findings, chain: tuple[str, ...] = ()) -> bool:
        """Report the problems of a template and of those that it includes.

        Returns False if the template is unknown, includes itself or has errors, since its variables
        cannot be trusted then.
        """
        if id not in self._files:
            fix = suggest(id, self, "add it to a `templates` folder beside the flow")
            findings.error(at, f"unknown template `{id}`", fix)
            return False
        if id in chain:
            findings.error(at, f"cycle: {' -> '.join((*chain, id))}", "remove one `include`")
            return False
        self._check_duplicates(id, findings)
        own = self[id]
        problems = [p for each in (own, *self.candidates(id)[1:]) for p in each.problems]
        findings.include(problems)
        for include in own.content.includes:
            if self.check(include.id, include.at, findings, (*chain, id)):
                available = {*own.variables, *own.content.local_names, *BUILT_IN_VARIABLES}
                for name, variable in self[include.id].variables.items():
                    if variable.required and name not in available:
                        message = f"template `{include.id}` needs the variable `{name}`"
                        findings.error(include.at, message, "declare it in this template too")
        return all(each.severity != "error" for each in problems)

    def _check_duplicates(self, id: str, findings: Findings) -> None:
        first, *others = sorted(self._files[id], key=_precedence, reverse=True)
        if others and _precedence(first) == _precedence(others[0]):
            message = f"{others[0].path.name} is also `{id}`, with the same priority"
            at = Source(str(first.path), first.text).at(0)
            findings.error(at, message, "raise the `priority` of one, or change its `id`")


def _parsed(file: TemplateFile) -> Definition:
    return parse_definition(str(file.path), file.text)


def _precedence(file: TemplateFile) -> tuple[int, int]:
    return _parsed(file).priority, file.rank
