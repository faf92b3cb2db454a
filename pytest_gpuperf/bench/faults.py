"""Puts a sticky CUDA fault down to the test that caused it, whether or not that is a benchmark."""

from collections.abc import Iterable

import pytest

from pytest_gpuperf.backends import Backend


class Faults:
    def __init__(self) -> None:
        self.found: dict[str, tuple[str, str]] = {}
        """For each backend that is unusable: the culprit, and the message of its failure."""

    def check(self, backends: Iterable[Backend], report: pytest.TestReport) -> None:
        """After each phase of a test. A fault is asynchronous, so the phase may have passed; it fails here."""
        for backend in backends:
            if backend.name not in self.found and (fault := backend.fault()):
                message = (
                    f"gpuperf: {report.nodeid} caused a sticky CUDA fault ({fault}), which leaves the GPU unusable "
                    "in its process. compute-sanitizer can find the line."
                )
                self.found[backend.name] = report.nodeid, message
                vars(report).pop("wasxfail", None)
                report.outcome, report.longrepr = "failed", message

    def refuse_if_unusable(self, backend: Backend, item: pytest.Item) -> None:
        if backend.name in self.found:
            culprit, message = self.found[backend.name]
            if culprit == item.nodeid:  # a plugin is running it again
                pytest.fail(message, pytrace=False)
            pytest.skip(f"the GPU is unusable in this process since a fault in {culprit}")
