"""Finds which kernel of one build is which of another, through what real commits do to their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import product

from pytest_gpuperf.kernels.code import names
from pytest_gpuperf.records.footprint import Code

_COPY = re.compile(r" #\w+$")  # tells apart kernels that share a name
_MODULE_HASH = re.compile(r"_[0-9a-f]{8}(?=_cuda_kernel_)")  # Warp's, which changes with every edit
_SCOPE = re.compile(r"(\b\w+|\(anonymous namespace\))::")
_NUMBER = re.compile(r"_?v?\d*(\[abi:.*)?$")  # as in kernel8 and gemm_v2; Numba's tag holds its options


class _Kernel:
    def __init__(self, name: str, code: Code) -> None:
        self.name, self.code = name, code
        self.signature = _MODULE_HASH.sub("", _COPY.sub("", name))
        self.instance = names.without_parameters(self.signature)
        self.parameters = _SCOPE.sub("", self.signature.removeprefix(self.instance))
        self.stem = _NUMBER.sub("", _SCOPE.sub("", names.template(self.signature)), count=1)
        self.arguments = tuple(re.findall(r"\w+", _SCOPE.sub("", self.instance.partition("<")[2])))


def pair(old: Mapping[str, Code], new: Mapping[str, Code]) -> dict[str, str]:
    """Return the earlier name of each kernel that has one. The surest evidence is used first."""
    pairs = {name: name for name in new if name in old}
    gone = {name: _Kernel(name, code) for name, code in old.items() if name not in new}
    added = {name: _Kernel(name, code) for name, code in new.items() if name not in old}

    def match(key: Callable[[_Kernel], Hashable], fits: Callable[[_Kernel, _Kernel], bool] | None = None) -> None:
        """Pair the kernels that share a key, the most alike first. Where there is a choice, they must also fit."""
        groups: dict[Hashable, tuple[list[_Kernel], list[_Kernel]]] = defaultdict(lambda: ([], []))
        for side, kernels in enumerate((gone, added)):
            for kernel in kernels.values():
                groups[key(kernel)][side].append(kernel)
        for before, after in groups.values():
            alone = len(before) == len(after) == 1
            candidates = (both for both in product(before, after) if alone or fits is None or fits(*both))
            for was, now in sorted(candidates, key=_unlikeness):
                if was.name in gone and now.name in added:
                    pairs[added.pop(now.name).name] = gone.pop(was.name).name

    match(lambda kernel: (kernel.signature, kernel.code.digest))
    match(lambda kernel: kernel.signature)
    match(lambda kernel: kernel.instance)
    match(lambda kernel: (kernel.stem, kernel.arguments))
    match(lambda kernel: kernel.code.digest)
    match(lambda kernel: kernel.stem, _differ_by_a_template_parameter)
    if len(gone) == len(added) == 1:
        match(lambda kernel: kernel.parameters or kernel.name)
    return pairs


def _differ_by_a_template_parameter(was: _Kernel, now: _Kernel) -> bool:
    """Tell whether one's template arguments are all among the other's, in order."""
    fewer, more = sorted((was.arguments, now.arguments), key=len)
    rest = iter(more)
    return all(argument in rest for argument in fewer)


def _unlikeness(both: tuple[_Kernel, _Kernel]) -> tuple[int, ...]:
    """Rank a pair. The code decides last, so that a new variant with more work is not taken for the old kernel."""
    was, now = both
    before, after = was.code.mix, now.code.mix
    return (
        was.stem != now.stem,
        was.parameters != now.parameters,
        abs(len(was.arguments) - len(now.arguments)),
        sum(abs(before.get(name, 0) - after.get(name, 0)) for name in before | after),
    )
