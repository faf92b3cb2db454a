"""Which kernel of one build is which of another. Many can share a name: static ones, and copies of a template."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from itertools import product
from typing import NamedTuple

from pytest_gpuperf.kernels.code import names
from pytest_gpuperf.kernels.code.binary import Kernel


class Pairing(NamedTuple):
    pairs: list[tuple[Kernel, Kernel]]
    gone: list[Kernel]
    new: list[Kernel]
    successors: list[tuple[Kernel, Kernel]]
    """The gone and new ones that differ only in parameters or template arguments, or as sm_90 and sm_90a do."""


def pair(old: list[Kernel], new: list[Kernel]) -> Pairing:
    pairs = []
    for before, after in _groups(old, new, lambda kernel: (names.stable(kernel.name), kernel.module.architecture)):
        pairs += _namesakes(before, after)
    paired = {kernel for both in pairs for kernel in both}
    gone, added = ([kernel for kernel in side if kernel not in paired] for side in (old, new))
    successors = []
    if gone and added:
        for before, after in _groups(gone, added, _loosely):
            successors += _namesakes(before, after) if len(before) == len(after) else []
        paired = {kernel for both in successors for kernel in both}
        left = ([kernel for kernel in side if kernel not in paired] for side in (gone, added))
        for before, after in _groups(next(left), next(left), partial(_loosely, short=names.template)):
            successors += [(before[0], after[0])] if len(before) == len(after) == 1 else []
    return Pairing(pairs, gone, added, successors)


def _loosely(kernel: Kernel, short: Callable[[str], str] = names.without_parameters) -> Hashable:
    return short(kernel.name), kernel.module.architecture.rstrip("af")


def _groups(
    old: Iterable[Kernel], new: Iterable[Kernel], key: Callable[[Kernel], Hashable]
) -> list[tuple[list[Kernel], list[Kernel]]]:
    groups: dict[Hashable, tuple[list[Kernel], list[Kernel]]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((old, new)):
        for kernel in kernels:
            groups[key(kernel)][side].append(kernel)
    return list(groups.values())


def _namesakes(old: list[Kernel], new: list[Kernel]) -> list[tuple[Kernel, Kernel]]:
    """The other kernels of its cubin say which one a kernel is; failing that its code does, and then its place."""
    if len(old) == len(new) == 1:
        return [(old[0], new[0])]
    pairs: dict[Kernel, Kernel] = {}
    keys: tuple[Callable[[Kernel], Hashable], ...] = (
        lambda kernel: (kernel.module.members, kernel.code.digest),
        lambda kernel: kernel.module.members,
        lambda kernel: kernel.code.digest,
    )
    for key in keys:
        for before, after in _groups(old, new, key):
            pairs |= zip(before, after, strict=False)
        taken = set(pairs.values())
        old, new = [each for each in old if each not in pairs], [each for each in new if each not in taken]
    for earlier, later in sorted(product(old, new), key=_unlikeness):
        if earlier not in pairs and later not in taken:
            pairs[earlier] = later
            taken.add(later)
    return list(pairs.items())


def _unlikeness(both: tuple[Kernel, Kernel]) -> float:
    before, after = (kernel.module.members for kernel in both)
    return len(before ^ after) / len(before | after)
