"""The kinds of difference between two versions of a kernel, and the one place that puts them into words.

A new kind needs a row in `KINDS`, and a rule in `code.py`, `triton.py`, `resources.py` or `work.py` that yields it.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_gpuperf.records import units
from pytest_gpuperf.records.footprint import Code, FindingText

MOST_FINDINGS = 6  # a new release of a library changes every kernel of a call
CONTEXT = ("no better", "winner", "compiler")  # these do no harm, and are told with whatever does

Changed = Mapping[str, tuple[Any, Any]]
"""Figures by name, each before and after."""


@dataclass(frozen=True)
class Finding:
    kind: str
    """A key of `KINDS`."""
    figures: Mapping[str, Any] = field(default_factory=dict)
    lines: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """The source lines behind it, by file."""
    kernel: str | None = None
    """Where the benchmark may have several."""
    triton: bool = False
    excused: bool = False
    """Its kind can hurt, but is not known to here, as in a configuration that an autotuner can pass over."""

    @property
    def suspect(self) -> bool:
        return KINDS[self.kind].suspect

    @property
    def harmful(self) -> bool:
        """Whether it is known to cost time, and so fails where there is no timing."""
        return self.suspect and not self.excused


@dataclass(frozen=True)
class Kind:
    topic: str
    """What `gpuperf code --json` calls it."""
    suspect: bool
    """Whether it can cost time. Tokens are digests of such findings, so excuse a kind and never change this."""
    fact: str | Callable[..., str]
    """A template or a function, which is given the finding's figures by name."""
    guess: str | None = None
    """The edit that usually lies behind it, as a question."""
    triton_guess: str | None = None


def _instructions(count: int, name: str) -> str:
    if count != 1:
        name = name.replace("copy", "copie").replace("sine or", "sines or")
    return units.counted(count, name)


def _are(count: int) -> str:
    return "is" if count == 1 else "are"


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))


def _fp64(gained: Mapping[str, int]) -> str:
    first, *others = gained
    names = [_instructions(gained[first], first)]
    names += [_instructions(gained[name], name.removeprefix("fp64 ")) for name in others]
    return f"{_listed(names)} {_are(sum(gained.values()))} new"


def _growth(name: str, gain: int, inside: int) -> str:
    if gain <= 0 or inside > gain:
        return f"{_instructions(inside, name)} {_are(inside)} now inside a loop"
    fact = f"{_instructions(gain, name)} {_are(gain)} new"
    if inside <= 0:
        return fact
    return f"{fact} inside a loop" if inside == gain else f"{fact}, {inside} inside a loop"


def _local_memory(before: int, after: int) -> str:
    return f"spills or keeps {after} bytes in local memory" + (f", up from {before}" if before else "")


def _moves(changed: Changed) -> str:
    return ", ".join(f"{name} {before} -> {after}" for name, (before, after) in changed.items())


def _mix(registers: Changed, classes: Changed) -> str:
    moves = _moves({**registers, **{_instructions(2, name)[2:]: counts for name, counts in classes.items()}})
    return f"the machine code changed: {moves or 'the mix of instructions is the same'}"


def _unread(registers: Changed) -> str:
    return ", ".join(filter(None, ["the machine code changed", _moves(registers), "and nvdisasm cannot read it"]))


def _resources(changed: Changed, limiter: str | None) -> str:
    """The occupancy comes last, so that what limits it can follow."""
    writers: dict[str, Callable[[Any], str]] = {"registers": str, "occupancy": units.share}
    moves = _moves({name: tuple(map(writers.get(name, units.size), pair)) for name, pair in changed.items()})  # type: ignore[misc]
    return f"{moves} (limited by {limiter})" if limiter and "occupancy" in changed else moves


def _step(words: str) -> Callable[..., str]:
    """Word one step of a call. The template has its `name`, and the bytes that it `copies` or `moves`."""

    def fact(name: str, count: int, place: str | None, read: int, written: int) -> str:
        sizes = {"copies": units.size(max(read, written)), "moves": units.size(read + written)}
        text = words.format(name=name, count=count, **sizes)
        if count > 1 and "{count}" not in words:
            text += f" in {count} calls"
        return f"{text}, at {place}" if place else text

    return fact


def _traffic(name: str, **figures: Any) -> str:
    if name in (".contiguous()", ".clone()", ".to()"):
        return _step("a new `{name}` copies {copies}")(name, **figures)
    return _step("`{name}` now moves {moves}")(name, **figures)


def _totals(moved: tuple[int, int], launches: tuple[int, int]) -> str:
    figures = {"bytes moved": (units.size(moved[0]), units.size(moved[1])), "launches": launches}
    return _moves({name: pair for name, pair in figures.items() if pair[0] != pair[1]})


def _compilations(name: str, count: int, before: int, varying: Sequence[str], **_: object) -> str:
    constants = [f"`{each.split()[0]}`" for each in varying if each.endswith(" constexpr")]
    others = [f"`{each}`" for each in varying if not each.endswith(" constexpr")]
    fact = f"{name} compiles {count} times, was {before}"
    if constants:
        return f"{fact}: it is now compiled for each value of the `tl.constexpr` {_listed(constants)}"
    return f"{fact}: it is now specialised on {_listed(others)}" if others else fact


_MISALIGNED = "a pointer or a size that is no longer a multiple of 16, or too small a block?"
_DOT = "another `input_precision`, type or block size in `tl.dot`?"
_STAGES, _WARPS = "fewer `num_stages`?", "too few warps for so large a block?"
_REGISTERS = "too few registers, or an array that is indexed at run time?"
_LONGER = "{after} instructions, up from {before}, and moves no more data"
_COSTLY = "a costly function, such as `powf`?"

KINDS = {
    "fp64": Kind("fp64", True, _fp64),
    "no tensor cores": Kind("tensor cores", True, "no longer uses tensor cores", None, _DOT),
    "no warpgroups": Kind(
        "tensor cores", True, "no longer uses the tensor cores' warpgroup instructions, only the older ones", None, _DOT
    ),
    "fewer tensor cores": Kind(
        "tensor cores", True, "{lost} of {before} tensor core instructions became fp32 multiply-adds", None, _DOT
    ),
    "no bulk copies": Kind("copies", True, "no longer uses bulk copies (TMA)", None, _STAGES),
    "no asynchronous copies": Kind("copies", True, "no longer uses asynchronous copies", None, _STAGES),
    "narrower": Kind("width", True, "{wide}-bit {direction}s became {narrow}-bit", None, _MISALIGNED),
    "some narrower": Kind(
        "width", True, "{lost} of {before} {wide}-bit {direction}s became {narrow}-bit", None, _MISALIGNED
    ),
    "slow path": Kind("slow path", True, _growth),
    "stall": Kind("stall", True, _growth),
    "call": Kind("call", True, _growth),
    "stores in a loop": Kind(
        "stall", True, "global stores are now inside a loop", "a sum that is kept in memory, and not in a variable?"
    ),
    "global atomics": Kind("stall", True, "shared atomics became global ones"),
    "local memory": Kind("local memory", True, _local_memory, _REGISTERS, _WARPS),
    "more spills": Kind("local memory", True, "spills {after} bytes, up from {before}", None, _WARPS),
    "spills": Kind("spills", True, "spills {after} bytes", "too few registers?"),
    "longer": Kind("length", True, f"it takes {_LONGER}", _COSTLY),
    "longer loops": Kind("length", True, f"its loops take {_LONGER}", _COSTLY),
    "worse resources": Kind("resources", True, _resources),
    "resources": Kind("resources", False, _resources),
    "fewer blocks": Kind(
        "grid", True, lambda before, after: f"the same code runs on {units.counted(after, 'block')}, down from {before}"
    ),
    "many launches": Kind(
        "kernel", True, "{name} is launched {after} times, up from {before}", "a loop in the wrapper?"
    ),
    "no kernel": Kind(
        "kernel",
        True,
        lambda names: f"it no longer launches a kernel of its own, and did launch {', '.join(names)}",
        "a fallback to the framework's operators?",
    ),
    "early wait": Kind(
        "values",
        True,
        "it now waits for a kernel's results before its work is done, at {place}",
        "an `.item()`, or an `if` on a tensor?",
    ),
    "no better": Kind("kernel", False, "no configuration is as good as {name} was"),
    "winner": Kind("kernel", False, "the autotuner picked that configuration when it was timed"),
    "wait": Kind("work", True, _step("a new `{name}` waits for the GPU")),
    "copy to the host": Kind("work", True, _step("a new `{name}` copies {copies} to the host")),
    "copy from the host": Kind("work", True, _step("a new `{name}` copies {copies} from the host")),
    "graph break": Kind("work", True, _step("`torch.compile` has a new graph break in {name}")),
    "recompilation": Kind("work", True, _step("a second call compiles {name} again")),
    "compilations": Kind("work", True, _compilations),
    "traffic": Kind("work", True, _traffic),
    "repeats": Kind("work", True, _step("`{name}` is now launched {count} times")),
    "more traffic": Kind("work", True, _totals),
    "other traffic": Kind("work", False, _totals),
    "stops": Kind("work", True, "the dry run now stops at {place}, so what follows is no longer checked"),
    "launches": Kind("kernel", False, "{name}: launches {before} -> {after}"),
    "new": Kind("kernel", False, "{name} is new"),
    "new and spilling": Kind("kernel", False, "{name} is new, and spills {after} bytes"),
    "gone": Kind("kernel", False, "{name} is gone"),
    "configuration gone": Kind("kernel", False, "{name} is gone, or no longer fits"),
    "launch": Kind("launch", False, _moves),
    "mix": Kind("mix", False, _mix),
    "unread": Kind("unread", False, _unread),
    "compiler": Kind("compiler", False, "another compiler built it: ptxas {before} -> {after}"),
}

# The edit that usually brings each class of instruction into CUDA C++.
_CLASS_GUESSES = {
    "fp64 conversion": "a literal without `f`?",
    "integer division": "a `/` or `%` by a value that is not a constant?",
    "64-bit integer division": "a `/` or `%` on a 64-bit index?",
    "fp32 division": "a `/` in place of a multiplication, or no more fast math?",
    "fp32 square root": "`sqrtf` in place of `rsqrtf`, or no more fast math?",
    "fp32 sine or cosine": "`sinf` in place of `__sinf`, or no more fast math?",
    "compare-and-swap": "an atomic on a type that has no instruction of its own?",
    "memory fence": "a `__threadfence()`?",
    "volatile access": "a `volatile` pointer?",
    "function call": "a function that is no longer inlined?",
}


def worded(finding: Finding) -> FindingText:
    kind, figures = KINDS[finding.kind], finding.figures
    fact = kind.fact.format(**figures) if isinstance(kind.fact, str) else kind.fact(**figures)
    if finding.kernel:
        fact = f"{finding.kernel}: {fact}"
    if places := [f"{file}:{','.join(map(str, numbers))}" for file, numbers in finding.lines.items()]:
        fact += f", at {_listed(places)}"
    classes = figures.get("gained") or [figures.get("name")]
    guess = next((_CLASS_GUESSES[name] for name in classes if name in _CLASS_GUESSES), kind.guess)
    return FindingText(kind.topic, fact, finding.harmful, kind.triton_guess if finding.triton else guess)


def sentences(findings: Sequence[Finding]) -> str:
    """Word the first few findings, and always their context."""
    shown = [each for index, each in enumerate(findings) if index < MOST_FINDINGS or each.kind in CONTEXT]
    said = [str(worded(each)) for each in shown]
    if len(shown) < len(findings):
        said.append(f"and {units.counted(len(findings) - len(shown), 'more change')}")
    return ". ".join(said).replace("?. ", "? ")


def describe(code: Code) -> str:
    """Word a kernel's mix of instructions."""
    parts = []
    for name in in_order(code.mix):
        inside = code.in_loops.get(name)
        parts.append(_instructions(code.mix[name], name) + (f" with {inside} in loops" if inside else ""))
    return ", ".join(parts)


def in_order(classes: Iterable[str]) -> list[str]:
    return sorted(classes, key=lambda name: (name != "instruction", name))
