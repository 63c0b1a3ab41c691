"""What a template refers to, read from its syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass

from jinja2 import nodes

from ctxflow.errors.diagnostics import suggest
from ctxflow.templates.environment import ENVIRONMENT
from ctxflow.templates.filters import FILTERS

ROOTS = ("inputs", "slots", "steps", "secrets", "run", "now")
RUN_FIELDS = ("id", "user", "session", "agent", "client")
LOOP_FIELDS = ("previous", "round")
LOOP = "ctxflow_loop"
"""Holds those fields of `loop`, which inside `{% for %}` is Jinja's own."""
VARIABLE = "$"
"""Marks a source that is a variable of a template of the library."""
_NAMED_STATICALLY = ("slots", "steps", "secrets")
_GIVEN_BY_JINJA = frozenset({"caller", "varargs", "kwargs", *ENVIRONMENT.globals})


@dataclass(frozen=True, slots=True)
class Mention:
    """A name that a template does not define itself, with the constant fields after it."""

    root: str
    path: tuple[str, ...]
    line: int


@dataclass(frozen=True, slots=True)
class Misuse:
    word: str
    line: int
    message: str
    fix: str


def split_chain(node: nodes.Node) -> tuple[nodes.Node, list[nodes.Expr]]:
    """`a.b[c]` as its base `a` and its keys `"b"` and `c`."""
    keys: list[nodes.Expr] = []
    while isinstance(node, nodes.Getattr | nodes.Getitem):
        key = nodes.Const(node.attr) if isinstance(node, nodes.Getattr) else node.arg
        if isinstance(key, nodes.Slice):
            break
        keys.insert(0, key)
        node = node.node
    return node, keys


def constant_path(keys: list[nodes.Expr]) -> tuple[str, ...]:
    path = []
    for key in keys:
        if not (isinstance(key, nodes.Const) and isinstance(key.value, str)):
            break
        path.append(key.value)
    return tuple(path)


def mentions(node: nodes.Node) -> Iterator[Mention]:
    """Every name that is read under `node`, whether or not its branch would run."""
    base, keys = split_chain(node)
    if isinstance(base, nodes.Name):
        if base.ctx == "load":
            yield Mention(base.name, constant_path(keys), base.lineno)
    else:
        for child in base.iter_child_nodes():
            is_method = isinstance(base, nodes.Call) and child is base.node
            # The `strip` of `steps.a.text.strip()` is no field.
            yield from mentions(
                child.node if is_method and isinstance(child, nodes.Getattr) else child
            )
    for key in keys:
        yield from mentions(key)


def own_names(tree: nodes.Template) -> frozenset[str]:
    assigned = (name.name for name in tree.find_all(nodes.Name) if name.ctx != "load")
    return frozenset((*assigned, *(macro.name for macro in tree.find_all(nodes.Macro))))


def outside_mentions(tree: nodes.Template) -> list[Mention]:
    own = own_names(tree) | _GIVEN_BY_JINJA | ({"loop"} if tree.find(nodes.For) else set())
    return [
        found
        for found in mentions(tree)
        if found.root in ROOTS or found.root not in own or is_of_repeat(found.root, found.path)
    ]


def is_of_repeat(root: str, path: tuple[str, ...]) -> bool:
    return root == "loop" and bool(path) and path[0] in LOOP_FIELDS


def misuses(tree: nodes.Template, *, may_include: bool) -> Iterator[Misuse]:
    """Syntax that Jinja accepts and a flow does not."""
    for found in mentions(tree):
        if found.root in _NAMED_STATICALLY and not found.path:
            message = f"ctxflow cannot tell which of the {found.root} this reads"
            yield Misuse(found.root, found.line, message, f"name one, as in `{found.root}.NAME`")
    for name in tree.find_all(nodes.Name):
        if name.ctx != "load" and name.name in ROOTS:
            message = f"`{name.name}` cannot be assigned to"
            yield Misuse(name.name, name.lineno, message, "give the variable another name")
    for kind, word, known in (
        (nodes.Filter, "filter", FILTERS),
        (nodes.Test, "test", ENVIRONMENT.tests),
    ):
        for use in tree.find_all(kind):
            if use.name not in known:
                fix = suggest(use.name, known, "use one that Jinja has built in")
                yield Misuse(use.name, use.lineno, f"unknown {word} `{use.name}`", fix)
    for load in tree.find_all((nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        if not may_include:
            fix = "use `template:` for one of the library, which can; or the `file` producer"
            yield Misuse("{%", load.lineno, "a template cannot load another", fix)
        elif not _is_plain_include(load):
            fix = 'write {% include "ID" %}, with the id in quotes and nothing after it'
            yield Misuse("{%", load.lineno, "another template cannot be loaded this way", fix)
    for escape in tree.find_all(nodes.ScopedEvalContextModifier):
        yield Misuse(
            "{%", escape.lineno, "`autoescape` is not supported", "use the `escape` filter"
        )


def _is_plain_include(node: nodes.Node) -> bool:
    if not isinstance(node, nodes.Include) or node.ignore_missing or not node.with_context:
        return False
    return isinstance(node.template, nodes.Const) and isinstance(node.template.value, str)
