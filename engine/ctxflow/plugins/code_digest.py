"""Hashes a plugin's code, so that editing the code invalidates what it has produced."""

import ast
import hashlib
import inspect
import json
import marshal
import sys
from collections.abc import Callable, Iterator
from functools import cache
from itertools import product
from pathlib import Path, PurePath
from typing import Any


def digest_code(function: Callable[..., Any]) -> str:
    """Hash the function's file, and whatever that imports from its own package or folder."""
    inner = inspect.unwrap(function)
    digest = hashlib.sha256(getattr(inner, "__qualname__", "").encode())
    code = getattr(inner, "__code__", None)
    if code is None:
        return digest.hexdigest()
    file = Path(code.co_filename)
    if not file.is_file():  # The function was typed into a notebook or the REPL.
        return hashlib.sha256(marshal.dumps(code)).hexdigest()
    root = file.parent
    while (root / "__init__.py").is_file():
        root = root.parent
    # In site-packages, stay inside the plugin's own package: the others are unrelated libraries.
    within = root
    if root.name in ("site-packages", "dist-packages"):
        within = root / file.relative_to(root).parts[0]
    files = [file]
    for path in files:
        source = path.read_bytes()
        digest.update(source)
        for imported in _imported_files(source, path, {root, file.parent}):
            if imported.is_relative_to(within) and imported not in files and imported.is_file():
                files.append(imported)
    return digest.hexdigest()


def pinned_digest(function: Callable[..., Any]) -> str | None:
    """Return the digest that a built-in producer was first released with, on this Python.

    Run records hold that digest. If it followed the code, a run that is resumed after an upgrade
    would fill its slots again, and could then repeat model calls and tools.
    """
    name = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    return _pinned_digests().get(name)


@cache
def _pinned_digests() -> dict[str, str]:
    by_python = json.loads(Path(__file__).with_name("pinned_digests.json").read_bytes())
    return dict(by_python.get("{}.{}".format(*sys.version_info), {}))


def digest_function(function: Callable[..., Any]) -> str:
    """Hash only the function, and the functions and CONSTANTS of its module that it refers to.

    After one plugin is fixed, a resumed run can then still reuse the values of the other plugins in
    the same file.
    """
    digest, functions = hashlib.sha256(), [inspect.unwrap(function)]
    for each in filter(inspect.isfunction, functions):
        codes, constants = [each.__code__], [each.__defaults__, each.__kwdefaults__]
        for code in codes:
            digest.update(code.co_code + repr(code.co_names).encode())
            codes += filter(inspect.iscode, code.co_consts)
            constants += code.co_consts
            for name, value in ((name, each.__globals__.get(name)) for name in code.co_names):
                if name.isupper():
                    constants.append(value)
                is_own = inspect.isfunction(value) and value.__globals__ is each.__globals__
                if is_own and value not in functions:
                    functions.append(value)
        digest.update(_stable_repr(constants).encode())
    return digest.hexdigest()


def _stable_repr(value: Any, depth: int = 0) -> str:
    """Return a text for plain data that is the same in every process. Other objects are omitted."""
    if isinstance(value, dict | list | tuple | set | frozenset) and depth < 10:
        items = [
            _stable_repr(each, depth + 1)
            for each in (value.items() if isinstance(value, dict) else value)
        ]
        return f"[{','.join(sorted(items) if isinstance(value, set | frozenset) else items)}]"
    return ascii(value) if isinstance(value, str | bytes | int | float | PurePath | None) else ""


def _imported_files(source: bytes, path: Path, roots: set[Path]) -> Iterator[Path]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        bases, modules = sorted(roots), []
        if isinstance(node, ast.Import):
            modules = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.level <= len(path.parents):
            bases = [path.parents[node.level - 1]] if node.level else bases
            modules = [node.module or "", *(f"{node.module or ''}.{a.name}" for a in node.names)]
        for base, module in product(bases, modules):
            stem = base.joinpath(*filter(None, module.split(".")))
            yield from (Path(f"{stem}.py"), stem / "__init__.py")
