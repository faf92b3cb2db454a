"""The options, settings and backends of a process that runs benchmarks. Backends are found through the hook."""

from collections.abc import Callable
from contextlib import suppress
from copy import copy
from pathlib import Path
from typing import cast

import pytest

from pytest_gpuperf.backends import Backend
from pytest_gpuperf.bench import flags
from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.kernels.code.sources import track_headers
from pytest_gpuperf.kernels.compile_backend import CompileBackend
from pytest_gpuperf.measure.host_backend import HostBackend
from pytest_gpuperf.options import Settings
from pytest_gpuperf.ranks import group
from pytest_gpuperf.ranks.backend import RankBackend
from pytest_gpuperf.ranks.group import StoreGroup
from pytest_gpuperf.records.errors import BackendUnavailableError, GpuperfError

NO_GPU_HINT = "With no GPU, --gpuperf-backend=auto times callables on the host and checks the resources of kernels."


class Backends:
    def __init__(self, config: pytest.Config, options: Callable[[], Options], own_processes: int) -> None:
        self._config = config
        self._options = options
        self._own_processes = own_processes
        self._selected = False
        self._found: dict[str, Backend | GpuperfError] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_gpuperf_backend(self, name: str) -> Backend | None:
        builders: dict[str, Callable[[], Backend]] = {
            "cuda": lambda: self._cuda(self._options().device),
            "host": HostBackend,
            "compile": lambda: CompileBackend(self._options().architectures),
            "auto": self._auto,
        }
        return builders[name]() if name in builders else None

    def get(self, name: str) -> Backend:
        backend, ranks = self._find(name), group.current()
        return cast(Backend, RankBackend(backend, ranks)) if isinstance(ranks, StoreGroup) else backend

    def _find(self, name: str) -> Backend:
        if name not in self._found:
            try:
                found = self._config.hook.pytest_gpuperf_backend(config=self._config, name=name)
            except GpuperfError as error:
                found = error
            unknown = GpuperfError(
                f"there is no backend called {name!r}; the built-in ones are cuda, host, compile and auto"
            )
            self._found[name] = found or unknown
        backend = self._found[name]
        if isinstance(backend, GpuperfError):
            raise backend.with_traceback(None)
        return backend

    def select_device(self) -> None:
        """Before test modules are imported, since they may make arrays. What is wrong is told later, by `get`."""
        config = self._config
        if self._selected:
            return
        on_gpu = flags.PLACE in config.stash and flags.early(config, "backend") in ("cuda", "auto")
        if (ordinal := flags.early(config, "device") or 0) or on_gpu:
            self._selected = True
            with suppress(GpuperfError):
                self._cuda(ordinal)

    def compiler(self) -> CompileBackend:
        return cast(CompileBackend, self.get("compile"))

    def opened(self) -> list[Backend]:
        return list(dict.fromkeys(found for found in self._found.values() if isinstance(found, Backend)))

    def _cuda(self, ordinal: int | None) -> Backend:
        try:
            from pytest_gpuperf.kernels.cuda.backend import CudaBackend
        except ImportError as error:
            cause = next(iter(str(error).strip(" =\n").splitlines()), "")
            raise BackendUnavailableError(
                f"CuPy cannot be imported ({cause}); install pytest-gpuperf with its cuda12 or cuda13 extra"
            ) from None
        if place := self._config.stash.get(flags.PLACE, None):
            ordinal = (ordinal or 0) + place.local_rank
        return CudaBackend(ordinal, self._own_processes)

    def _auto(self) -> Backend:
        """A GPU that CUDA cannot use is a broken runner, not a reason to time on the host."""
        from pytest_gpuperf.device import nvml

        try:
            return self._find("cuda")
        except BackendUnavailableError as error:
            if nvml.has_visible_gpu():
                raise BackendUnavailableError(f"this machine has a GPU, but {error}") from None
            host = copy(self._find("host"))
            host.replaces_gpu = True
            return host


class Context:
    def __init__(self, config: pytest.Config, own_processes: int = 0) -> None:
        """`own_processes` counts the other processes of this run that are on the GPU, and are no neighbours."""
        track_headers()
        self.config = config
        self.backends = Backends(config, lambda: self.options, own_processes)
        self._options: Options | None = None
        config.pluginmanager.register(self.backends)

    @property
    def options(self) -> Options:
        """Known once the tests are collected, since the project is found from their files."""
        assert self._options
        return self._options

    def locate(self, tests: Path) -> None:
        self._options = self._options or read_options(self.config, tests)

    def settings(self, item: pytest.Item) -> Settings:
        self.locate(item.path.parent)
        settings = self.options.settings
        for marker in reversed(list(item.iter_markers("gpuperf"))):
            if marker.args:
                raise GpuperfError('the gpuperf marker takes keywords only, such as threshold="2%"')
            settings = settings.updated(marker.kwargs, "the gpuperf marker")
        return settings
