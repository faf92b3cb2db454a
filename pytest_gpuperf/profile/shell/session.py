"""What the shell remembers between commands."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pytest_gpuperf.profile
from pytest_gpuperf.profile.fields import Role
from pytest_gpuperf.profile.lookup import kernel_names
from pytest_gpuperf.profile.shell.page import Page
from pytest_gpuperf.profile.shell.short_names import ShortNames
from pytest_gpuperf.profile.view import View, select
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.report.text import printable


@dataclass
class Session:
    view: View
    storage_folder: Callable[[], Path]
    """Called only when it is needed, since finding it reads the project's settings."""
    finished: bool = False
    rows: dict[Role, list[str | None]] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)

    @property
    def profiles_folder(self) -> Path:
        return self.storage_folder() / "profiles"

    @cached_property
    def kernel_names(self) -> list[str]:
        """Of the whole profile, whatever the filters."""
        data = select(self.view.reset() if str(self.view.filters) else self.view)
        return [data.name(name) for name in kernel_names(data)]

    @cached_property
    def short_names(self) -> ShortNames:
        return ShortNames(map(printable, self.kernel_names))

    def page(self, printed: bool) -> Page:
        profile = select(self.view).profile
        process = profile.kernels.process
        quiet = {"device": len(profile.devices) < 2, "process": (process == process[:1]).all()}
        return Page(self.short_names, [name for name, silent in quiet.items() if silent], printed)

    def remember(self, page: Page) -> None:
        self.rows |= page.rows
        self.labels |= page.labels

    def resolve(self, word: str, role: Role) -> str:
        """The full name that a row number or a short name stands for; any other word is a pattern."""
        digits = word.removeprefix("#")
        if not (digits.isascii() and digits.isdecimal() and len(digits) < 10):
            return self.labels.get(word, word) if role is Role.KERNEL else word
        rows = self.rows.get(role) or self._default_rows(role)
        if 1 <= int(digits) <= len(rows) and (name := rows[int(digits) - 1]) is not None:
            return name
        if word != digits:
            raise GpuperfError(f"the last table of {role.name.lower()}s has no row {digits} to pick")
        return word

    def _default_rows(self, role: Role) -> list[str | None]:
        """Before any table, the rows of `kernels` and of `top-ops`."""
        data = select(self.view)
        if role is Role.KERNEL:
            return [data.name(name) for name in kernel_names(data)]
        return [row.operator for row in pytest_gpuperf.profile.top_ops(self.view, len(data.operators.labels)).operators]
