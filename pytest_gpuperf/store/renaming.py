"""What a new name for a benchmark, a test, a file or a folder does to a stored entry."""

from dataclasses import dataclass

from msgspec.structs import replace

from pytest_gpuperf.records.benchmark import Benchmark


@dataclass(frozen=True)
class Renaming:
    old: str
    new: str

    def __call__(self, entry: Benchmark) -> Benchmark:
        if (name := self._moved(entry.id)) is not None:
            first = entry.original_id or entry.id
            return replace(entry, id=name, test=_test_of(name, entry), original_id=None if first == name else first)
        if not entry.id.startswith(entry.test) and (test := self._moved(entry.test)) and _is_test(test):
            return replace(entry, test=test)  # its id is its own, and stays
        return entry

    def _moved(self, name: str) -> str | None:
        """A test that gains a parameter or a measurement's name takes nothing else along."""
        extended = self.new.startswith((f"{self.old}[", f"{self.old}::"))
        if name == self.old or (name.startswith((f"{self.old}[", f"{self.old}::", f"{self.old}/")) and not extended):
            return self.new + name.removeprefix(self.old)
        return None


def _is_test(name: str) -> bool:
    file, separator, _ = name.partition("::")
    return bool(separator) and file.endswith(".py")


def _test_of(name: str, entry: Benchmark) -> str:
    """The test that measures the benchmark of this new id."""
    measurement = entry.id.removeprefix(entry.test) if entry.id.startswith(entry.test) else ""
    if measurement and name.endswith(measurement) and _is_test(test := name.removesuffix(measurement)):
        return test
    stem, parameters = _split(name)
    if not _is_test(stem):  # the test's own id, which stands for its file and function
        return _split(entry.test)[0] + parameters
    if parameters:
        return stem + parameters
    file, *parts = stem.split("::")
    classes = next((index for index, part in enumerate(parts) if not part[:1].isupper()), len(parts))
    return "::".join([file, *parts[: classes + 1]])


def _split(name: str) -> tuple[str, str]:
    """What comes before the parameters, and those in their brackets."""
    start = name.find("[", name.find(".py::") + 1)
    return (name, "") if start < 0 else (name[:start], name[start : name.rfind("]") + 1])
