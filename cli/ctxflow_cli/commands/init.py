"""`ctxflow init`."""

import shlex
import shutil
from pathlib import Path

import click

import ctxflow
from ctxflow_cli import streams

_PACKAGE = Path(__file__).parent.parent
_STARTER = "hello"


@click.command()
@click.argument("name", default=_STARTER)
@click.argument("folder", default=".")
@click.option("--list", "list_only", is_flag=True, help="List the shipped flows.")
def init(name: str, folder: str, list_only: bool) -> None:
    """Copy a shipped flow (by default `hello`), with its tests and data, into a folder."""
    shipped = _shipped_folder()
    flows = {path.stem: path for path in sorted(shipped.glob("*.yaml")) if "." not in path.stem}
    if list_only:
        streams.write_result(
            "\n".join(f"{each:<14} {_summary(path)}" for each, path in flows.items())
        )
        return
    if name not in flows:
        raise ctxflow.InputError(
            f"there is no shipped flow `{name}`; choose from {', '.join(flows)}, "
            f"as in `ctxflow init {_STARTER} FOLDER`"
        )
    data = sorted(file for file in (shipped / name).rglob("*") if file.is_file())
    sources = [flows[name], shipped / f"{name}.test.yaml", *data]
    copies = {source: Path(folder, source.relative_to(shipped)) for source in sources}
    if taken := [str(copy) for copy in copies.values() if copy.exists() or copy.is_symlink()]:
        raise ctxflow.InputError(f"{taken[0]} exists, so nothing was written; name another folder")
    for source, copy in copies.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    streams.write_result("\n".join(map(str, copies.values())))
    flow, inputs = (
        shlex.quote(str(Path(folder, each))) for each in (f"{name}.yaml", f"{name}/inputs.json")
    )
    streams.write_message(f"next: ctxflow run {flow} --inputs {inputs}")


def _shipped_folder() -> Path:
    """Return the folder of shipped flows: inside this package in a wheel, else in the checkout."""
    packaged = _PACKAGE / "flows"
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / "flows"


def _summary(flow: Path) -> str:
    lines = flow.read_text("utf-8").splitlines()
    return next(line.partition(": ")[2] for line in lines if line.startswith("description: "))
