"""Makes CuPy's disk cache notice an edited header. CuPy is not imported: it is changed when the tests import it."""

import atexit
import inspect
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.code import sources

_COMPILER = "cupy.cuda.compiler"


def track_headers() -> None:
    """From now on, the user's own headers are part of the cache's key, whoever compiles and with whichever compiler."""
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
        if digest := sources.headers_digest(source, options, cupy_folder):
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
