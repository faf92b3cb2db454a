"""Makes CuPy's disk cache notice an edited header. CuPy is not imported: it is changed when the tests import it."""

import sys
from collections.abc import Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from pytest_gpuperf.kernels.code import sources

_COMPILER = "cupy.cuda.compiler"


def track_headers() -> None:
    """From now on, the user's own headers are part of the cache's key, whoever compiles and with whichever compiler."""
    if _Finder in sys.meta_path:
        return
    sys.meta_path.insert(0, _Finder)
    if compiler := sys.modules.get(_COMPILER):
        _extend_key(compiler)


def _extend_key(compiler: Any) -> None:
    """The key covers the source's text, so a comment at its end is enough."""
    compile_with_cache = compiler._compile_with_cache_cuda
    cupy_folder = Path(compiler.__file__).parents[1]

    @wraps(compile_with_cache)
    def with_headers(source: str, options: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
        if digest := sources.headers_digest(source, options, cupy_folder):
            source += f"\n// headers {digest}\n"
        return compile_with_cache(source, options, *args, **kwargs)

    compiler._compile_with_cache_cuda = with_headers


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _extend_key(module)


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _COMPILER else None
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin)
        return spec
