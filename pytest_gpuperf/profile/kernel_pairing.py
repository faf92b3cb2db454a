"""Pairs the kernels of two profiles, though an edit has moved the numbers in their generated names."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import reduce

import numpy as np

from pytest_gpuperf.profile.kernel_identity import normalise
from pytest_gpuperf.profile.scaling import KernelWork, Pair

# These number their kernels in one sequence, so after an edit one name may stand for another kernel.
_NUMBERED = re.compile(
    r"""^triton_(?:(?:poi|per|red|tem|for|spl)_|_?\d)       # Inductor
      | fusion | ^wrapped_[a-z_]+(?:_\d+)?$                 # XLA
      | ^__omp_offloading_ | ^nvkernel_ | _\d+_gpu(?:__red)?$ | \$_omp_fn\$ | \$ck_L\d   # OpenMP and OpenACC
    """,
    re.VERBOSE,
)
_HASHES = re.compile(
    r"""(?<=^__omp_offloading)_[0-9a-f]+_[0-9a-f]+          # Clang: the source file's device and inode
      | \[v\d+,[^]]*\]                                      # Numba: a count of compilations, and their options
      | _(?=[a-f]*\d)[0-9a-f]{8,}(?![^\W_])                 # a digest of the source or the module
      | _(?:\d+(?:de|d|c|e))+\d*$                           # Triton: which arguments are aligned
    """,
    re.VERBOSE,
)
_NUMBERS = re.compile(r"[_.$#]+(?:F\d+)?[lL]?\d+(?![^\W_])")


def paired(old: Iterable[KernelWork], new: Iterable[KernelWork]) -> list[Pair]:
    """A kernel that only one side has is paired with no work. The order of each side breaks ties."""
    pairs: list[Pair] = []
    before, after = list(old), list(new)
    for key in (_generated_family, str, normalise, _family):
        groups: dict[str | None, tuple[list[KernelWork], list[KernelWork]]] = defaultdict(lambda: ([], []))
        for side, kernels in enumerate((before, after)):
            for kernel in kernels:
                groups[key(kernel.name)][side].append(kernel)
        before, after = [], []
        for name, (ours, theirs) in groups.items():
            if name is None or not (ours and theirs):
                before += ours
                after += theirs
            elif key is normalise:  # two tools' spellings, which may not tell overloads apart
                pairs.append((reduce(KernelWork.__add__, ours), reduce(KernelWork.__add__, theirs)))
            else:
                pairs += _within_family(ours, theirs)
    return (
        pairs + [(each, KernelWork(each.name)) for each in before] + [(KernelWork(each.name), each) for each in after]
    )


def _family(name: str) -> str:
    """The name without its hashes, line numbers and counters. Template arguments stay, as they choose the code."""
    return _NUMBERS.sub("", _HASHES.sub("", normalise(name)))


def _generated_family(name: str) -> str | None:
    return _family(name) if _NUMBERED.search(normalise(name).partition("<")[0]) else None


def _numbers(kernel: KernelWork) -> list[int]:
    numbered = "".join(_NUMBERS.findall(_HASHES.sub("", normalise(kernel.name))))
    return [int(digits) for digits in re.findall(r"\d{1,18}", numbered)]


def _within_family(old: list[KernelWork], new: list[KernelWork]) -> list[Pair]:
    """An edit moves the numbers, but keeps their order."""
    old, new = sorted(old, key=_numbers), sorted(new, key=_numbers)
    if {each.name for each in old} == {each.name for each in new}:
        by_name = {each.name: each for each in new}
        return [(each, by_name[each.name]) for each in old]
    if len(old) > len(new):
        return [(before, after) for after, before in _in_order(new, old)]
    return _in_order(old, new)


def _in_order(fewer: list[KernelWork], more: list[KernelWork]) -> list[Pair]:
    """Those of `more` stay unpaired whose absence leaves the mean times of the rest most alike."""
    ours, theirs = (np.log1p([each.time_ns / each.launches for each in side]) for side in (fewer, more))
    spare = len(more) - len(fewer)
    costs = [np.zeros(spare + 1)]  # for each of `fewer`, by the number of `more` that are skipped before its partner
    for at, mean in enumerate(ours):
        costs.append(np.minimum.accumulate(costs[-1]) + np.abs(theirs[at : at + spare + 1] - mean))
    partners = {}
    for at in reversed(range(len(fewer))):
        spare = int(np.argmin(costs[at + 1][: spare + 1]))
        partners[at + spare] = fewer[at]
    return [(partners.get(at, KernelWork(each.name)), each) for at, each in enumerate(more)]
