"""Binds each xdist worker to a GPU, by turning CUDA_VISIBLE_DEVICES before the worker starts.

The worker's GPU is then device 0 for every library and for the worker's children, and the others stay visible.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_gpuperf.bench import flags, shares
from pytest_gpuperf.records.errors import GpuperfError

_VISIBLE = "CUDA_VISIBLE_DEVICES"


class WorkerDeviceAssigner:
    def __init__(self, config: pytest.Config, scratch: str) -> None:
        self._config = config
        self._scratch = scratch
        self._orders: list[str | None] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        orders = self._device_orders()
        for index, spec in enumerate(specs):
            if orders:
                spec.env[_VISIBLE] = orders[index % len(orders)]
            self._orders.append(spec.env.get(_VISIBLE))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        order = node.gateway.spec.env.get(_VISIBLE)
        node.workerinput["gpuperf_scratch"] = self._scratch
        node.workerinput["gpuperf_dist"] = self._config.getoption("dist")
        node.workerinput["gpuperf_siblings"] = self._orders.count(order) - 1

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Any:
        return None if config.getoption("dist") == "each" else shares.scheduler(config, log, Path(self._scratch))

    def _device_orders(self) -> list[str]:
        """One for each GPU of the model that a serial run would use, since the model chooses the baseline."""
        if flags.early_backend(self._config) not in ("cuda", "auto") or self._pinned():
            return []
        models: list[str] = []
        with suppress(ImportError, GpuperfError):  # the workers say what is wrong
            from pytest_gpuperf.kernels.backend import visible_models

            models = visible_models()
        names = os.environ.get(_VISIBLE, ",".join(map(str, range(len(models))))).split(",")[: len(models)]
        alike = [index for index, model in enumerate(models) if model == models[0]]
        return [",".join(names[index:] + names[:index]) for index in alike] if len(alike) > 1 else []

    def _pinned(self) -> bool:
        try:
            return bool(self._config.getoption("gpuperf_device") or self._config.getini("gpuperf_device"))
        except (TypeError, pytest.UsageError):  # a TOML number, where pytest wants text
            return True
