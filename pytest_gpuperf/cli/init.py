"""`gpuperf init`"""

import argparse
import json
import os
import re
import shlex
import sys
import tomllib
from importlib import metadata, resources
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pytest_gpuperf.cli import OK
from pytest_gpuperf.records.credentials import without_credentials
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store.git import git
from pytest_gpuperf.store.project import find_project

_DISTRIBUTION = "pytest-gpuperf"
# These are no secrets: the account that git uses over ssh, and a variable that pip or the workflow fills in.
_PUBLIC_USER = re.compile(r"(?<=ssh://)[\w.-]+@|(?<=://)([\w.-]+:)?(\$\{?\w+\}?:?|\$\{\{[^}]*\}\}:?)+@")


def declare_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--source",
        metavar="URL|PATH",
        help="where CI installs pytest-gpuperf from (default: where this copy was installed from)",
    )
    parser.add_argument(
        "--runner", metavar="LABELS", default="self-hosted,gpu", help="of the GPU runner (default: self-hosted,gpu)"
    )
    parser.add_argument(
        "--cuda", choices=("12", "13"), help="the runner's CUDA (default: that of the installed CuPy, or else 13)"
    )
    parser.add_argument(
        "--folder", metavar="DIR", type=Path, default="benchmarks", help="for the benchmarks (default: benchmarks)"
    )


def run_init(options: argparse.Namespace) -> int:
    try:
        top = Path(git(Path.cwd(), "rev-parse", "--show-toplevel")).resolve()
    except GpuperfError as error:
        raise GpuperfError(f"run it inside a git repository ({error})") from None
    project = find_project(Path.cwd())
    root = project.root or top
    if not (folder := (root / options.folder).resolve()).is_relative_to(top):
        raise GpuperfError(f"--folder {options.folder} is outside the repository, {top}")
    if not (labels := options.runner.replace(",", " ").split()):
        raise GpuperfError("--runner needs at least one label, such as self-hosted,gpu")
    source = _reachable(options.source or _installed_from(), top)
    values = {
        "INSTALL": _install_command(top, root, source, options.cuda or _installed_cuda()),
        "PYTEST_ARGS": shlex.quote(folder.relative_to(top).as_posix()),
        "RUNNER": json.dumps(labels),
        "PYTHON": f"{sys.version_info.major}.{sys.version_info.minor}",
    }
    workflows = top / ".github" / "workflows"
    caller = re.sub("@([A-Z_]+)@", lambda found: _yaml_text(values[found[1]]), _template("gpuperf.yml"))
    files = {
        workflows / "gpuperf.yml": caller,
        workflows / "gpuperf-gate.yml": _template("gpuperf-gate.yml"),
        workflows / "gpuperf-comment.yml": _template("gpuperf-comment.yml"),
        project.config_file or root / "pytest.ini": _template("pytest.ini.txt"),
        folder / "test_gpuperf.py": _template("test_gpuperf.py.txt"),
    }
    for path, text in files.items():
        print(f"Wrote {os.path.relpath(path)}" if _create(path, text) else f"Kept {os.path.relpath(path)} as it is")
    steps = [
        f"Try the benchmark: pytest {shlex.quote(os.path.relpath(folder))} --gpuperf (with no GPU, add "
        "--gpuperf-backend=host).",
        f"Give the repository a GPU runner with the labels {', '.join(labels)}.",
        "Push these files to the default branch. Every pull request after that gets a comment.",
    ]
    print("", *(wrapped(f"{number}. {step}") for number, step in enumerate(steps, 1)), sep="\n")
    if source.startswith("/"):
        warning = (
            f"Warning: the workflow installs pytest-gpuperf from {source}, which only this machine is known to have. "
            "For another runner, put a git URL or a wheel of the repository in the install line of gpuperf.yml."
        )
        print("", wrapped(warning), sep="\n")
    return OK


def _template(name: str) -> str:
    return (resources.files(__package__) / "templates" / name).read_text(encoding="utf-8")


def _yaml_text(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _create(path: Path, text: str) -> bool:
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise GpuperfError(f"cannot write {path}: {error.strerror}") from None
    return True


def _installed_from() -> str:
    """Installers record this as PEP 610 says. The bare name is never used, since an index may hold another's."""
    if not (recorded := metadata.distribution(_DISTRIBUTION).read_text("direct_url.json")):
        raise GpuperfError("it is not recorded where this copy was installed from. Give a URL or a path with --source")
    origin = json.loads(recorded)
    url: str = origin["url"]
    if checkout := origin.get("vcs_info"):
        url = f"{checkout['vcs']}+{url}@{checkout['commit_id']}"
    return url + (f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else "")


def _reachable(source: str, top: Path) -> str:
    """A URL, a path from the top of the repository, or else an absolute path."""
    parts = urlsplit(source)
    if without_credentials(rest := _PUBLIC_USER.sub("", source)) != rest:
        raise GpuperfError(
            "the source holds a password or a token, which would be committed. "
            "Give --source the URL without it, or with a variable such as ${TOKEN} in its place"
        )
    if parts.scheme and not parts.scheme.endswith("file"):
        return source
    path = Path(re.sub("@[0-9a-f]{40}$", "", unquote(parts.path)) if parts.scheme else source).resolve()
    if not path.exists():
        raise GpuperfError(f"{path} does not exist. Give a URL or the path of a clone or a wheel with --source")
    return f"./{path.relative_to(top).as_posix()}" if path.is_relative_to(top) else str(path)


def _installed_cuda() -> str:
    return "12" if any(metadata.distributions(name="cupy-cuda12x")) else "13"


def _install_command(top: Path, root: Path, source: str, cuda: str) -> str:
    extra, place = f"[cuda{cuda},code]", "." if root == top else f"./{root.relative_to(top).as_posix()}"
    words = ["pip", "install", f"{source}{extra}" if source[0] in "./" else f"{_DISTRIBUTION}{extra} @ {source}"]
    if _is_package(root):
        words += ["-e", place]
    if (root / "requirements.txt").is_file():
        words += ["-r", f"{place}/requirements.txt"]
    return shlex.join(words)


def _is_package(root: Path) -> bool:
    """A pyproject.toml may hold only the settings of tools."""
    file = root / "pyproject.toml"
    try:
        tables = tomllib.loads(file.read_text(encoding="utf-8-sig")) if file.is_file() else {}
    except (OSError, ValueError) as error:
        raise GpuperfError(f"cannot read {file}: {error}") from None
    return "project" in tables or "build-system" in tables or (root / "setup.py").is_file()
