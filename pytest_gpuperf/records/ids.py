"""The parts of a test's id."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace


@dataclass(frozen=True)
class TestId:
    """Such as `tests/test_ops.py::TestNorm::test_rms[fused-128]`. Any text parses, and `str` gives it back."""

    __test__ = False  # it is not a class of tests, wherever it is imported

    file: str
    names: tuple[str, ...] = ()
    """The classes, and then the function."""
    case: str = ""
    """The brackets with the parameters."""

    @classmethod
    def parse(cls, text: str) -> "TestId":
        start = text.find("[", text.find("::") + 1)  # a file's name may hold a bracket, and a parameter anything
        stem, case = (text, "") if start < 0 else (text[:start], text[start:])
        file, *names = stem.split("::")
        return cls(file, tuple(names), case)

    def __str__(self) -> str:
        return self.function + self.case

    @property
    def function(self) -> str:
        """The id without the parameters, which all cases of a test share."""
        return "::".join((self.file, *self.names))

    @property
    def local(self) -> str:
        """The id without the file."""
        return "::".join(self.names) + self.case

    @property
    def in_python_file(self) -> bool:
        """False for an id that a marker gave, or another tool."""
        return bool(self.names) and self.file.endswith(".py")

    def with_values(self, values: Mapping[str, str]) -> "TestId":
        """Put each parameter's value, as a workload has it, where pytest has only numbered it, as in `shape0`."""
        case = self.case
        for name in sorted(values, key=len, reverse=True):  # x10 is the first of x1 sooner than the eleventh of x
            found = re.search(rf"(?<=[\[-]){re.escape(name)}(\d+)(?=[\]-])", case)
            value = values[name].strip("'")
            if found and value not in found.group(0, 1):  # or else the user chose that id
                case = case[: found.start()] + value + case[found.end() :]
        return replace(self, case=case)
