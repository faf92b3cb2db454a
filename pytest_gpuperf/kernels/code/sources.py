"""Finds the user's own headers, for a kernel's digest and for CuPy's cache. CUDA's and CuPy's go by their versions."""

import atexit
import hashlib
import inspect
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_gpuperf.kernels import frameworks

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)[">]', re.MULTILINE)
_PATH_OPTION = re.compile(r"^\s*(?:(-I|--include-path)|-include|--pre-include)[=\s]*(.+)$", re.MULTILINE)
_STRING_MACRO = re.compile(
    r'^[ \t]*(?:#[ \t]*define|-D|--define-macro)[=\s]*\w+[= \t]+(["<][^">\n]+[">])', re.MULTILINE
)
_TOOLKIT_HEADERS = ("cuda_fp16.h", "cuda/std/version")

_COMPILER = "cupy.cuda.compiler"


def digest(code: str, options: tuple[str, ...]) -> str:
    """Covers what the headers say, but not where they lie."""
    flags = re.sub(r'(?<=[="<])/[^">\n]*/', "", _PATH_OPTION.sub("", "\n".join(options))).split()
    texts = [_INCLUDE.sub(lambda found: f"#include {Path(found[1]).name}", text) for text in _texts(code, options)]
    return hashlib.sha256(repr((flags, texts)).encode()).hexdigest()[:12]


def headers_digest(code: str, options: tuple[str, ...], cupy_folder: Path) -> str | None:
    """Of the user's own headers, given the options with CuPy's additions. None if there is no such header."""
    forced, folders = _search(options)
    own = [
        folder
        for folder in folders
        if not folder.is_relative_to(cupy_folder)
        and not any(os.access(folder / name, os.F_OK) for name in _TOOLKIT_HEADERS)
    ]
    _, *headers = _with_headers("\n".join([forced, *options, code]), [], own, set(), _possible_includes)
    return hashlib.sha256(repr(headers).encode()).hexdigest() if headers else None


def _possible_includes(text: str) -> list[str]:
    """`#include MACRO` can name any file that a macro does."""
    return _INCLUDE.findall(text) + [quoted[1:-1] for quoted in _STRING_MACRO.findall(text)]


def _texts(code: str, options: tuple[str, ...]) -> list[str]:
    forced, folders = _search(options)
    return list(_with_headers(forced + code, [], folders, set(), _INCLUDE.findall))


def _search(options: tuple[str, ...]) -> tuple[str, list[Path]]:
    """The `#include` lines that the options stand for, and the folders in which headers are looked for."""
    paths = _PATH_OPTION.findall("\n".join(options))
    forced = "".join(f'#include "{path}"\n' for is_folder, path in paths if not is_folder)
    return forced, [Path(path) for is_folder, path in paths if is_folder]


def _with_headers(
    text: str, beside: list[Path], folders: list[Path], seen: set[Path], includes: Callable[[str], list[str]]
) -> Iterator[str]:
    """Follows every include, whatever condition it is under."""
    yield text
    for name in includes(text):
        places = [Path(name)] if Path(name).is_absolute() else [folder / name for folder in beside + folders]
        header = next((place.resolve() for place in places if os.access(place, os.R_OK) and place.is_file()), None)
        if header and header not in seen:
            seen.add(header)
            yield from _with_headers(header.read_text("utf-8", "replace"), [header.parent], folders, seen, includes)


def track_headers() -> None:
    """Make the user's own headers part of the key of CuPy's disk cache, now or when the tests import CuPy."""
    if _Finder in sys.meta_path:
        return
    sys.meta_path.insert(0, _Finder)
    if (compiler := sys.modules.get(_COMPILER)) and not _extend_key(compiler):
        _avoid_cache()


def _extend_key(compiler: Any) -> bool:
    """Add the headers to the key, and say whether that worked. The key covers the source, so a comment is enough."""
    compile_with_cache = getattr(compiler, "_compile_with_cache_cuda", None)
    if not inspect.isfunction(compile_with_cache):
        return False
    if list(inspect.signature(compile_with_cache).parameters)[:2] != ["source", "options"]:
        return False
    cupy_folder = Path(compiler.__file__).parents[1]

    @wraps(compile_with_cache)
    def with_headers(source: str, options: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        if digest := headers_digest(source, options, cupy_folder):
            source += f"\n// headers {digest}\n"
        return compile_with_cache(source, options, *args, **kwargs)

    compiler._compile_with_cache_cuda = with_headers
    return True


def _avoid_cache() -> None:
    """Keep CuPy from loading a stale kernel, with its public settings only."""
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"  # read at each compilation, but ignored for nvcc
    os.environ["CUPY_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="gpuperf-")  # read as the compiler is imported
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    frameworks.warn_of_change("CuPy", "its disk cache, which misses edited headers, is off and every process compiles")


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if not _extend_key(module):
            _avoid_cache()
            super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _COMPILER else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        elif spec:
            _avoid_cache()
        return spec
