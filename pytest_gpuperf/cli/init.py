"""`gpuperf init`"""

import argparse
import json
import os
import re
import shlex
import sys
import tomllib
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlsplit

import jinja2

from pytest_gpuperf.cli import OK
from pytest_gpuperf.records.credentials import without_credentials
from pytest_gpuperf.records.errors import GpuperfError, system_errors
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.store.files import writing
from pytest_gpuperf.store.git import git
from pytest_gpuperf.store.project import Project, find_project

_DISTRIBUTION = "pytest-gpuperf"
# These are no secrets: the account that git uses over ssh, and a variable that pip or the workflow fills in.
_PUBLIC_USER = re.compile(r"(?<=ssh://)[\w.-]+@|(?<=://)([\w.-]+:)?(\$\{?\w+\}?:?|\$\{\{[^}]*\}\}:?)+@")
# The frameworks that have a first benchmark, the most specific first: a sign of each in the source, and its packages.
_FRAMEWORKS = {
    "triton": (r"@triton\.jit", ["torch", "triton"]),
    "cute": (r"@cute\.kernel", ["nvidia-cutlass-dsl"]),
    "warp": (r"@(wp|warp)\.kernel", ["warp-lang"]),
    "numba": (r"@(numba\.)?cuda\.jit", ["numba-cuda[cu{cuda}]", "numpy<2.5"]),  # numba-cuda 0.30 needs np.row_stack
    "cupy": (r"(import|from) cupy", []),
    "cuda": (r"__global__\b", ["cuda-toolkit[nvcc]==13.*"]),
    "jax": (r"(import|from) jax", ["jax[cuda{cuda}]"]),
    "torch": (r"(import|from) torch", ["torch"]),
}
_ONLY_COMPILED, _ONLY_TIMED = ("cute", "warp", "cuda"), ("jax", "torch")
# A sign of each kind of existing benchmark. Autotuners call do_bench too, so that counts only in a test.
_BENCHMARKS = {
    "gpu_bench": r"def test\w*\([^)]*\bgpu_bench\b",
    "benchmark": r"def (test|bench)\w*\([^)]*\b(gpu)?benchmark\b",
    "do_bench": r"@[\w.]*perf_report\b|\A(?=[\s\S]*def test)(?=[\s\S]*triton)[\s\S]*\bdo_bench\w*\(",
}
_PYTEST_SECTION = re.compile(r"^\[(tool[.:])?pytest(\.ini_options)?][^\r\n]*(\r?\n|\Z)", re.MULTILINE)
_TEMPLATES = jinja2.Environment(
    "<%", "%>", "<<", ">>", "<#", "#>",
    loader=jinja2.PackageLoader(__package__),
    trim_blocks=True,
    keep_trailing_newline=True,
)  # fmt: skip


def declare_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--no-gpu", action="store_true", help="compare machine code, for a project with no GPU runner")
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
        "--folder", metavar="DIR", type=Path, default="benchmarks", help="for a first benchmark (default: benchmarks)"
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
    source, gpu = _reachable(options.source or _installed_from(), top), not options.no_gpu
    texts = _source_files(root)
    found = {kind: [path for path in texts if re.search(sign, texts[path])] for kind, sign in _BENCHMARKS.items()}
    used = [name for name, (sign, _) in _FRAMEWORKS.items() if any(re.search(sign, text) for text in texts.values())]
    places = _places([path for paths in found.values() for path in paths], root)
    framework = _framework(used, gpu, has_benchmarks=bool(places))
    backend = [] if gpu else ["--gpuperf-backend=compile"]
    install = _install_command(top, root, source, options.cuda or _installed_cuda(), framework, gpu or "cupy" in used)
    values = {
        "gpu": gpu,
        "install": install,
        "arguments": shlex.join([*(place.relative_to(top).as_posix() for place in places or [folder]), *backend]),
        "runner": json.dumps(labels),
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "branch": json.dumps(_default_branch(top)),
    }
    workflows = top / ".github" / "workflows"
    files = {workflows / "gpuperf.yml": "gpuperf.yml.txt", workflows / "gpuperf-comment.yml": "gpuperf-comment.yml"}
    if not places:
        files[folder / "test_gpuperf.py"] = f"first_{framework}.py.txt"
    for path, template in files.items():
        _create(path, _TEMPLATES.get_template(template).render(values))
    _configure(project, root, ",".join(kind for kind in ("benchmark", "do_bench") if found[kind]))
    trial = shlex.join(["pytest", *map(os.path.relpath, places or [folder]), "--gpuperf", *backend])
    steps = [f"Try the benchmarks: {trial}"]
    if gpu:
        steps.append(f"Give the repository a GPU runner with the labels {', '.join(labels)}.")
    steps.append("Push these files to the default branch. Every pull request after that gets a comment.")
    print("", *(wrapped(f"{number}. {step}") for number, step in enumerate(steps, 1)), sep="\n")
    if source.startswith("/"):
        warning = (
            f"Warning: the workflow installs pytest-gpuperf from {source}, which only this machine is known to have. "
            "For another runner, put a git URL or a wheel of the repository in the install line of gpuperf.yml."
        )
        print("", wrapped(warning), sep="\n")
    return OK


def _source_files(root: Path) -> dict[Path, str]:
    """Read the Python and CUDA files that git does not ignore."""
    names = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard", "*.py", "*.cu").split("\0")
    texts = {}
    for path in (root / name for name in names if "site-packages" not in name):
        with suppress(OSError):
            texts[path] = path.read_text(encoding="utf-8", errors="replace")
    return texts


def _places(files: list[Path], root: Path) -> list[Path]:
    """Return the outermost folders of the benchmarks, short of the root, so that later ones are found too."""
    places = {file if file.parent == root else file.parent for file in files}
    return sorted(place for place in places if places.isdisjoint(place.parents))


def _framework(used: list[str], gpu: bool, has_benchmarks: bool) -> str:
    """Choose the project's first framework that the backend can check."""
    if usable := [name for name in used if name not in (_ONLY_COMPILED if gpu else _ONLY_TIMED)]:
        return usable[0]
    if not gpu and (used or has_benchmarks):
        raise GpuperfError("with no GPU only a project's own kernels can be checked, and none was found in this one")
    return "any" if gpu else "cupy"


def _default_branch(top: Path) -> str:
    with suppress(GpuperfError):
        return git(top, "symbolic-ref", "--short", "refs/remotes/origin/HEAD").removeprefix("origin/")
    return git(top, "branch", "--show-current") or "main"


def _configure(project: Project, root: Path, adopted: str) -> None:
    """Give the project a pytest configuration, and add the tools to adopt unless it names some already."""
    path = project.config_file or root / "pytest.ini"
    if not project.config_file:
        _create(path, "[pytest]\n")
    if not adopted or "gpuperf_adopt" in project.settings:
        return
    line = f"gpuperf_adopt = {json.dumps(adopted) if path.suffix == '.toml' else adopted}"
    text = path.read_bytes().decode()
    if section := _PYTEST_SECTION.search(text.lstrip("\ufeff")):
        ending = section[3] or "\n"
        with system_errors():
            path.write_bytes(text.replace(section[0], f"{section[0].rstrip()}{ending}{line}{ending}", 1).encode())
    print(f"{'Added' if section else 'Please add'} {line} to pytest's settings in {os.path.relpath(path)}")


def _create(path: Path, text: str) -> None:
    if os.path.lexists(path):
        print(f"Kept {os.path.relpath(path)} as it is")
        return
    with writing(path):
        path.write_text(text, encoding="utf-8")
    print(f"Wrote {os.path.relpath(path)}")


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


def _install_command(top: Path, root: Path, source: str, cuda: str, framework: str, cupy: bool) -> str:
    extra = f"[cuda{cuda},code]" if cupy or framework == "cupy" else "[code]"
    place = "." if root == top else f"./{root.relative_to(top).as_posix()}"
    words = ["pip", "install", f"{source}{extra}" if source[0] in "./" else f"{_DISTRIBUTION}{extra} @ {source}"]
    if framework in _FRAMEWORKS:
        words += [package.format(cuda=cuda) for package in _FRAMEWORKS[framework][1]]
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
