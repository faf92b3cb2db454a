"""The verdict on what a call does: its waits, copies, compilations and launches. None of them depends on noise."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from pytest_gpuperf.gate.findings import Finding, sentences
from pytest_gpuperf.records.benchmark import Benchmark
from pytest_gpuperf.records.footprint import Footprint, Step
from pytest_gpuperf.records.result import Judgement
from pytest_gpuperf.records.statistics import Verdict

MORE_BYTES = 1.5  # one more pass over one of a kernel's four operands; a workspace or saved statistics add far less
BYTES_FLOOR = 64 << 10  # under this, what is new is a few scalars or indices
MORE_LAUNCHES = 2  # with the floor: a kernel that is split in a few parts passes, and a loop in Python does not
LAUNCHES_FLOOR = 8
_MOST_NAMED = 3
_COUNTED = ("wait", "copy to the host", "copy from the host", "graph break", "recompilation")
_Figure = Callable[[Step], int]
_count: _Figure = attrgetter("count")


def judge(old: Benchmark, new: Benchmark) -> Judgement | None:
    """With a timing, there is a judgement only if it fails: more traffic is then a cause, and the time has the say."""
    if harm := harmful(old, new):
        return Judgement(metric="work", verdict=Verdict.REGRESSED, reason=sentences(harm))
    if not new.runs and (found := traffic(old.footprint, new.footprint)):
        return Judgement(metric="work", verdict=Verdict.UNCHANGED, kind="changed", reason=sentences(found))
    return None


def harmful(old: Benchmark, new: Benchmark) -> list[Finding]:
    before, after = old.footprint.steps, new.footprint.steps
    if before is None or after is None:
        return []
    if old.footprint.stopped_at and not new.footprint.stopped_at:  # what it did beyond that line is unknown
        return []
    found = list(_compilations(before, after))
    for kind in _COUNTED:
        was, now = _of_kind(before, kind), _of_kind(after, kind)
        if _total(now, _count) > _total(was, _count):
            found += [_about(kind, step) for step in _grown(was, now, _count)]
    waits = {each.figures["place"] for each in found if each.kind == "wait"}
    found = [each for each in found if each.kind != "copy to the host" or each.figures["place"] not in waits]
    if (place := new.footprint.stopped_at) and not old.footprint.stopped_at and place not in waits:
        found.append(Finding("stops", {"place": place}))
    if not new.runs:
        found += [each for each in traffic(old.footprint, new.footprint) if each.harmful]
    return found


def harm_done(old: Benchmark, new: Benchmark) -> Sequence[object]:
    """Return what a `work:` token is a digest of, which may never change. Lines and totals move with harmless edits."""
    found = (each for each in harmful(old, new) if each.kind != "more traffic")
    return sorted(repr([each.kind, *map(each.figures.get, ("name", "count", "read", "written"))]) for each in found)


def traffic(old: Footprint, new: Footprint) -> list[Finding]:
    """Compare the launches, and the bytes that they move."""
    if old.steps is None or new.steps is None or bool(old.stopped_at) != bool(new.stopped_at):
        return []
    if _of_kind((*old.steps, *new.steps), "graph"):  # what `torch.compile` fuses is not known
        return []
    was, now = _of_kind(old.steps, "launch"), _of_kind(new.steps, "launch")
    moved, launches = ((_total(was, figure), _total(now, figure)) for figure in (_moved, _count))
    totals = {"moved": moved, "launches": launches}
    if moved[1] >= max(MORE_BYTES * moved[0], moved[0] + BYTES_FLOOR):
        return [*(_about("traffic", step) for step in _grown(was, now, _moved)), Finding("more traffic", totals)]
    if launches[1] >= max(MORE_LAUNCHES * launches[0], launches[0] + LAUNCHES_FLOOR):
        return [*(_about("repeats", step) for step in _grown(was, now, _count)), Finding("more traffic", totals)]
    return [Finding("other traffic", totals)] if moved[0] != moved[1] or launches[0] != launches[1] else []


def _compilations(before: Sequence[Step], after: Sequence[Step]) -> Iterator[Finding]:
    """A new kernel has to be compiled. What fails is a kernel in more forms than it had, or than any had."""
    was, now = ({each.name: each for each in side if each.kind in ("compilation", "graph")} for side in (before, after))
    if _total(list(now.values()), _count) <= _total(list(was.values()), _count):
        return
    for name, step in now.items():
        earlier = was.get(name) or max(was.values(), key=_count, default=None)
        if earlier and step.count > earlier.count:
            varying = tuple(each for each in step.varying if each not in earlier.varying)
            yield _about("compilations", step, before=earlier.count, varying=varying)


def _grown(before: Sequence[Step], after: Sequence[Step], figure: _Figure) -> list[Step]:
    """Return the steps that account for most of a growth. Lines move, so a step is known by its name and its size."""
    gains = Counter[str]()
    for step in after:
        gains[step.name] += figure(step)
    for step in before:
        gains[step.name] -= figure(step)
    unchanged = Counter((step.name, step.count, _moved(step)) for step in before)
    places = {(step.name, step.place) for step in before}
    found = []
    for step in sorted(after, key=lambda step: (step.name, step.place) not in places):
        unchanged[key := (step.name, step.count, _moved(step))] -= 1
        if unchanged[key] < 0 and gains[step.name] > 0:
            found.append(step)
    return sorted(found, key=figure, reverse=True)[:_MOST_NAMED]


def _about(kind: str, step: Step, **figures: object) -> Finding:
    sizes = {"read": step.read_bytes, "written": step.written_bytes}
    return Finding(kind, {"name": step.name, "count": step.count, "place": step.place, **sizes, **figures})


def _of_kind(steps: Sequence[Step], kind: str) -> list[Step]:
    return [step for step in steps if step.kind == kind]


def _total(steps: Sequence[Step], figure: _Figure) -> int:
    return sum(map(figure, steps))


def _moved(step: Step) -> int:
    return step.read_bytes + step.written_bytes
