"""Finds producers by name: in the flow's files, then the program, then installed packages."""

from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType

from ctxflow.errors import CtxflowError
from ctxflow.plugins.crashes import describe_crash
from ctxflow.plugins.plugin_files import PluginFolder
from ctxflow.plugins.producer import Producer, importing_plugin, producer_of, program_producers

GROUP = "ctxflow.plugins"


class PluginError(CtxflowError):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.fix = fix


class Registry:
    def __init__(self) -> None:
        self.complete = True
        """False once a plugin file has gone unread: an unknown name may then be in that file."""
        self._local: dict[str, Producer] = {}
        self._entries: dict[str, list[EntryPoint]] | None = None
        self._folders: dict[Path, PluginFolder] = {}
        self._loaded: dict[str, Producer] = {}

    def add_file(self, path: Path, *, run_it: bool = True) -> None:
        was_complete, self.complete = self.complete, False
        if path.suffix != ".py" or not _is_file(path):
            fix = "name a .py file, relative to the flow; installed plugins need no mention"
            raise PluginError(f"there is no Python file {path}", fix)
        if not run_it:
            return
        if path.parent not in self._folders:
            self._folders[path.parent] = PluginFolder(path.parent)
        module = _import_file(path, self._folders[path.parent])
        self.complete = was_complete
        for found in _producers_in(module):
            known = self._local.get(found.name)
            is_own = found.filename == str(path)
            if known and is_own and known.filename != found.filename:
                message = f"producer `{found.name}` is also defined in {known.filename}"
                raise PluginError(message, 'rename one, or use @ctxflow.producer(name="...")')
            if is_own or not known:
                self._local[found.name] = found

    def names(self) -> list[str]:
        return sorted({*self._local, *program_producers, *self._installed()})

    def find(self, name: str) -> Producer | None:
        found = self._local.get(name) or program_producers.get(name) or self._load(name)
        try:
            return found if found and found.signature else None
        except (TypeError, ValueError) as error:
            raise PluginError(str(error), f"change the signature of `{name}`") from None

    def origin(self, name: str) -> str:
        if own := self._local.get(name) or program_producers.get(name):
            return own.filename
        return ", ".join(_package(entry) for entry in self._installed()[name])

    def _installed(self) -> dict[str, list[EntryPoint]]:
        if self._entries is None:
            self._entries = {}
            for entry in entry_points(group=GROUP):
                self._entries.setdefault(entry.name, []).append(entry)
        return self._entries

    def _load(self, name: str) -> Producer | None:
        if name not in self._loaded and (entries := self._installed().get(name)):
            if len({entry.value for entry in entries}) > 1:
                message = f"several packages provide `{name}`: {self.origin(name)}"
                raise PluginError(message, "uninstall all but one")
            self._loaded[name] = _load_entry(entries[0])
        return self._loaded.get(name)


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _package(entry: EntryPoint) -> str:
    return entry.dist.name if entry.dist else entry.module


def _producers_in(module: ModuleType) -> list[Producer]:
    return [found for value in list(vars(module).values()) if (found := producer_of(value))]


def _load_entry(entry: EntryPoint) -> Producer:
    try:
        with importing_plugin():
            target = entry.load()
    except (Exception, SystemExit) as error:
        message = f"producer `{entry.name}` failed to import: {describe_crash(error, '')}"
        raise PluginError(message, f"repair or reinstall {_package(entry)}") from None
    if isinstance(target, ModuleType):
        found = next((each for each in _producers_in(target) if each.name == entry.name), None)
    else:
        found = producer_of(target)
    if found is None:
        message = f"{_package(entry)} points `{entry.name}` at {entry.value}, which is no producer"
        raise PluginError(message, "put @ctxflow.producer on the function")
    return found


def _import_file(path: Path, folder: PluginFolder) -> ModuleType:
    try:
        with importing_plugin():
            return folder.load(path)
    except (Exception, SystemExit) as error:
        missing = isinstance(error, ModuleNotFoundError)
        fix = "install that package where ctxflow is installed" if missing else "repair that line"
        message = f"plugin {path.name} failed to import: {describe_crash(error, str(path))}"
        raise PluginError(message, fix) from None
