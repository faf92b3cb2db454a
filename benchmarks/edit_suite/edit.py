"""One edit of one kernel, and what the gate makes of it."""

from dataclasses import dataclass
from pathlib import Path

import cupy

from pytest_gpuperf.gate import code
from pytest_gpuperf.gate.findings import Finding, worded
from pytest_gpuperf.gate.resources import resource_changes, resource_verdict
from pytest_gpuperf.kernels.code import nvrtc
from pytest_gpuperf.records.benchmark import Launch
from pytest_gpuperf.records.statistics import Verdict

KERNELS = Path(__file__).parent / "kernels"
BLOCK = 256


@dataclass(frozen=True)
class Edit:
    kernel: str
    what: str
    replacements: dict[str, str]
    options: tuple[str, ...] = ()
    """For the edited kernel alone."""

    def sources(self) -> tuple[cupy.RawKernel, cupy.RawKernel]:
        before = after = (KERNELS / f"{self.kernel}.cu").read_text()
        for old, new in self.replacements.items():
            if old not in after:
                raise ValueError(f"{self.kernel}.cu has no {old!r}")
            after = after.replace(old, new)
        return cupy.RawKernel(before, self.kernel), cupy.RawKernel(after, self.kernel, self.options)

    def judge(self, architecture: str) -> tuple[str, str]:
        """Whether it "fails", is "shown" or is "silent", and the reason."""
        launch = Launch(kernel=self.kernel, grid=(1,), block=(BLOCK,), shared_mem=0)
        resources = [nvrtc.compile_kernel(each, launch, architecture).resources for each in self.sources()]
        found = code.compare(
            *(nvrtc.machine_code(each, self.kernel, architecture)[self.kernel] for each in self.sources())
        )
        harm = [str(worded(each)) for each in found if each.harmful]
        if resource_verdict(*resources) is Verdict.REGRESSED:
            harm.append(str(worded(Finding("resources", {"changed": resource_changes(*resources), "limiter": None}))))
        return ("fails", "; ".join(harm)) if harm else ("shown", str(worded(found[0]))) if found else ("silent", "")
