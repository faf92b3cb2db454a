"""The binary reports of Nsight Systems and Nsight Compute, which only their own tools can read."""

import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from pytest_gpuperf.profile.model import Profile
from pytest_gpuperf.profile.readers import ncu, nsys
from pytest_gpuperf.profile.readers.nsys_database import opened
from pytest_gpuperf.profile.readers.source import Source
from pytest_gpuperf.records.errors import GpuperfError


def read_nsys(source: Source) -> Profile:
    def command(report: Path, export: Path) -> list[str]:
        return ["nsys", "export", "--type", "sqlite", "--output", str(export), str(report)]

    _require("Nsight Systems", shlex.join(command(source.path, source.path.with_suffix(".sqlite"))))
    suffix = ".qdrep" if source.path.suffix == ".qdrep" else ".nsys-rep"
    with source.as_file(suffix) as report, tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
        export = Path(folder, "export.sqlite")
        said = _run(command(report.absolute(), export), folder)
        if not export.is_file():
            raise GpuperfError(f"nsys wrote no export: {_last_lines(said)}")
        with opened(export) as database:
            return nsys.read_database(source, database)


def read_ncu(source: Source) -> Profile:
    """The raw page has every metric, which base units keep exact; the details page adds the rules."""

    def command(report: Path, page: str) -> list[str]:
        return ["ncu", "--import", str(report), "--csv", "--page", page, "--print-units", "base"]

    export = shlex.quote(str(source.path.with_suffix(".csv")))
    _require("Nsight Compute", f"{shlex.join(command(source.path, 'raw'))} > {export}")
    with source.as_file(".ncu-rep") as report, tempfile.TemporaryDirectory(prefix="gpuperf-") as folder:
        raw, details = (_run(command(report.absolute(), page), folder) for page in ("raw", "details"))
    if profile := ncu.read(source, raw, rules_from=details):
        return profile
    raise GpuperfError(f"ncu found no kernels in it: {_last_lines(raw)}")


def _require(product: str, command: str) -> None:
    tool = command.split()[0]
    if not shutil.which(tool):
        raise GpuperfError(
            f"it is a binary report of {product}, and {tool} is not on PATH. "
            f"Export it where {tool} is installed, and open the export:\n  {command}"
        )


def _run(command: list[str], folder: str) -> str:
    tool = Path(shutil.which(command[0]) or command[0]).absolute()
    done = subprocess.run(
        [tool, *command[1:]],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        said = _last_lines(done.stdout + "\n" + done.stderr)
        raise GpuperfError(f"{command[0]} could not export it (exit status {done.returncode}): {said}")
    return done.stdout


def _last_lines(output: str) -> str:
    return " ".join(output.split())[-400:] or "it gave no reason"
