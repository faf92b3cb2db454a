"""The options, settings and backends of a process that runs benchmarks."""

from pathlib import Path

import pytest

from pytest_gpuperf.bench.options import Options, read_options
from pytest_gpuperf.bench.registry import Backends
from pytest_gpuperf.kernels.code.sources import track_headers
from pytest_gpuperf.options import Settings
from pytest_gpuperf.records.errors import GpuperfError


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
