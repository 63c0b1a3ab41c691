"""Imports a flow's plugin files, and the modules beside them, into a package of their own.

On `sys.path`, one flow's `helper.py` would be handed to every other flow that has one, and an
edit would not be seen when a flow is loaded again.
"""

import builtins
import hashlib
import linecache
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import invalidate_caches
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

_packages: dict[str, "PluginFolder"] = {}


class PluginFolder:
    """A folder of plugin files, which is imported as a package with a unique name."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._package = f"ctxflow_plugins_{hashlib.sha256(bytes(folder)).hexdigest()[:12]}"
        self.builtins = {**vars(builtins), "__import__": self._import}
        for name in [each for each in sys.modules.copy() if each.startswith(f"{self._package}.")]:
            sys.modules.pop(name, None)
        package = sys.modules[self._package] = ModuleType(self._package)
        package.__path__ = [str(folder)]
        _packages[self._package] = self
        if _Finder not in sys.meta_path:
            sys.meta_path.insert(0, _Finder)
        invalidate_caches()

    def load(self, path: Path) -> ModuleType:
        name = f"{self._package}.{path.stem.replace('.', '_')}"
        if module := sys.modules.get(name):  # Another of the flow's plugins has imported it.
            return module
        spec = spec_from_file_location(name, path, loader=_Loader(name, str(path)))
        assert spec is not None and spec.loader is not None
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def _import(
        self,
        name: str,
        globals: dict[str, Any] | None = None,
        locals: dict[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or not self._is_sibling(top, (globals or {}).get("__file__")):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{self._package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self._package}.{top}"]

    def _is_sibling(self, name: str, importer: str | None) -> bool:
        """Return whether an import refers to a module in the plugin's folder.

        As for a script, such a module takes precedence. However, a plugin named `csv.py` can still
        import the real `csv`.
        """
        if name in sys.stdlib_module_names or name == "ctxflow":
            return False
        sibling = PathFinder.find_spec(name, [str(self._folder)])
        if sibling is None:
            return False
        regular = None
        with suppress(ImportError, ValueError):
            regular = find_spec(name)
        # If the program can import that very file, both must share its state.
        return regular is None or sibling.origin not in (None, importer, regular.origin)


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        """Compile the source each time, since cached bytecode can miss an edit within a second."""
        linecache.checkcache(self.path)
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = _packages[self.name.partition(".")[0]].builtins
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.partition(".")[0] in _packages else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec
