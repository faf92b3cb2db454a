"""What a new name for a benchmark, a test, a file or a folder does to a stored entry."""

from dataclasses import dataclass
from itertools import takewhile

from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.ids import TestId


@dataclass(frozen=True)
class Renaming:
    old: str
    new: str

    def __call__(self, entry: Benchmark) -> Benchmark:
        if (name := self._moved(entry.id)) is not None:
            first = entry.original_id or entry.id
            return replace(entry, id=name, test=_test_of(name, entry), original_id=None if first == name else first)
        if (
            not entry.id.startswith(entry.test)
            and (test := self._moved(entry.test))
            and TestId.parse(test).in_python_file
        ):
            return replace(entry, test=test)  # its id is its own, and stays
        return entry

    def _moved(self, name: str) -> str | None:
        """A test that gains a parameter or a measurement's name takes nothing else along."""
        extended = self.new.startswith((f"{self.old}[", f"{self.old}::"))
        if name == self.old or (name.startswith((f"{self.old}[", f"{self.old}::", f"{self.old}/")) and not extended):
            return self.new + name.removeprefix(self.old)
        return None


def _test_of(name: str, entry: Benchmark) -> str:
    """Return the test that measures the benchmark of this new id."""
    measurement = entry.id.removeprefix(entry.test) if entry.id.startswith(entry.test) else ""
    if measurement and name.endswith(measurement) and TestId.parse(name.removesuffix(measurement)).in_python_file:
        return name.removesuffix(measurement)
    parts = TestId.parse(name)
    start = name.find("[", len(parts.file) if parts.in_python_file else 0)
    case = "" if start < 0 else name[start : name.rfind("]") + 1]  # a measurement's name may follow it
    if not parts.in_python_file:  # the test's own id, which stands for its file and function
        return TestId.parse(entry.test).function + case
    if case:
        return parts.function + case
    classes = len(list(takewhile(lambda part: part[:1].isupper(), parts.names)))
    return str(TestId(parts.file, parts.names[: classes + 1]))
