"""On the compile backend, the code under test finds a GPU while pytest imports conftest.py and the tests."""

from contextlib import suppress

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.kernels.compile_backend import DEFAULT_ARCHITECTURE
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import Gpu, check_architecture
from pytest_gpuperf.kernels.frameworks.dry_run.run import ImportRun, replace_cuda_for_cupy
from pytest_gpuperf.records.errors import GpuperfError


class DryImports:
    def __init__(self, config: pytest.Config) -> None:
        request = getattr(config.pluginmanager.get_plugin(flags.CHILD_PLUGIN), "request", None)
        gpu = Gpu(DEFAULT_ARCHITECTURE, only_benchmarks=request is not None)
        if name := (request and request.architecture) or next(iter(flags.early(config, "arch") or ()), None):
            with suppress(GpuperfError):  # a bad one is refused once the tests are collected
                gpu.architecture = check_architecture(name)
        if request and not request.needs_cuda:
            replace_cuda_for_cupy(gpu)
        self._run = ImportRun(gpu)
        config.add_cleanup(self._run.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._run.close()
