"""On the compile backend, modules of Triton kernels find a GPU while pytest imports conftest.py and the tests."""

from contextlib import suppress

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.kernels.compile_backend import DEFAULT_ARCHITECTURE
from pytest_gpuperf.kernels.frameworks.dry_run.gpu import check_architecture
from pytest_gpuperf.kernels.frameworks.dry_run.run import ImportRun
from pytest_gpuperf.records.errors import GpuperfError


class DryImports:
    def __init__(self, config: pytest.Config) -> None:
        architecture = DEFAULT_ARCHITECTURE
        if names := flags.early(config, "arch"):
            with suppress(GpuperfError):  # a bad one is refused once the tests are collected
                architecture = check_architecture(names[0])
        self._run = ImportRun(lambda: architecture)
        config.add_cleanup(self._run.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self) -> None:
        self._run.close()
