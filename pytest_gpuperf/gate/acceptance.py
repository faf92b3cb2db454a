"""Growth that was agreed in review, as tokens in the marker: `accept="80us->96us@3f9a1c 64MiB->96MiB@3f9a1c"`.

A token names levels, not a baseline, so it outlasts saves of the old code and holds against a pinned release. An entry
keeps the tokens that it was saved under, and those allow nothing against it.

Another kind of token needs a branch in `parse`, one in `_judge` and one in `_cure`.
"""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median

from msgspec.structs import replace

from pytest_gpuperf.gate import work
from pytest_gpuperf.gate.comparability import GPU_SPREAD
from pytest_gpuperf.gate.harm_digest import harm_done
from pytest_gpuperf.gate.resources import MEMORY_THRESHOLD
from pytest_gpuperf.gate.timing import MEAN_GROWTH, typical_mean_s
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Note
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ids import TestId
from pytest_gpuperf.records.result import Judgement, Result
from pytest_gpuperf.records.statistics import Verdict

_SHARE = re.compile(r"\+?\d+(?:\.\d+)?%@[0-9a-f]{6}")  # may still stand in a marker, and accepts nothing
_TIMES = re.compile(r"(?:(tail|host|mean):)?([\d.]+[num]?s)->([\d.]+[num]?s)@([0-9a-f]{6})")
_SIZES = re.compile(r"([\d.]+(?:[KMG]i)?B)->([\d.]+(?:[KMG]i)?B)@([0-9a-f]{6})")
_CODE = re.compile(r"(code|work):([0-9a-f]{6})@([0-9a-f]{6})")
_NAMES = {"tail": "99th percentile", "host": "host time", "mean": "mean", "memory": "peak memory"}
_SUBJECTS = {"resources": "code", "work": "work"}
_LAST_DIGIT = 1.001  # of a figure that is written with four


@dataclass(frozen=True)
class _Levels:
    """One metric of one benchmark may grow from `low` to `high`, in seconds or bytes."""

    metric: str
    low: float
    high: float
    benchmark: str

    def __str__(self) -> str:
        prefix = "" if self.metric in ("time", "memory") else f"{self.metric}:"
        figures = "->".join(_figure(self.metric, level) for level in (self.low, self.high))
        return f"{prefix}{figures.replace(' ', '')}@{self.benchmark}"


@dataclass(frozen=True)
class _CodeChange:
    """One harmful change of one benchmark's machine code or of its work, such as `code:5be201@3f9a1c`."""

    subject: str
    change: str
    benchmark: str

    def __str__(self) -> str:
        return f"{self.subject}:{self.change}@{self.benchmark}"


_Token = _Levels | _CodeChange


@dataclass(frozen=True)
class _Growth:
    before: float
    after: float
    at_least: float
    """`after`, less what noise could account for."""
    threshold: float


def tokens(value: object) -> tuple[str, ...]:
    """From the marker: a string of tokens with spaces between them, or a list of such strings."""
    texts = value if isinstance(value, list | tuple) else (value,)
    found = tuple(token for text in texts for token in str(text).replace(",", " ").split() or [str(text)])
    for token in found:
        parse(token)
    return found


def parse(token: str) -> _Token | None:
    if _SHARE.fullmatch(token):
        return None
    if match := _CODE.fullmatch(token):
        return _CodeChange(*match.groups())
    if match := _TIMES.fullmatch(token):
        return _Levels(match[1] or "time", units.parse_duration(match[2]), units.parse_duration(match[3]), match[4])
    if match := _SIZES.fullmatch(token):
        return _Levels("memory", units.parse_size(match[1]), units.parse_size(match[2]), match[3])
    raise GpuperfError(f"{token!r} is not valid. Paste what a failure printed, such as '80us->96us@3f9a1c'")


def apply(old: Benchmark, new: Benchmark, result: Result) -> Result:
    """The result with the regressions that the marker covers no longer failing."""
    if not new.policy.accept:
        return result
    judged = [_judge(old, new, judgement) for judgement in result.judgements]
    notes = (*result.notes, *(note for _, note in judged if note))
    return replace(result, judgements=tuple(judgement for judgement, _ in judged), notes=notes)


def marker(result: Result, old: Benchmark | None) -> str | None:
    """The marker that cures every failure that can be accepted. It keeps the tokens that another baseline may need."""
    new = result.benchmark
    if old is None or new is None:
        return None
    cures = [cure for each in result.judgements if each.fails and (cure := _cure(old, new, each))]
    kept = [token for token in new.policy.accept if not any(_replaces(cure, parse(token), old, new) for cure in cures)]
    return f'@pytest.mark.gpuperf(accept="{" ".join([*kept, *map(str, cures)])}")' if cures else None


def without_ambiguous(benchmark: Benchmark, shared: Collection[str]) -> Benchmark:
    """Drop the tokens that name no test, if they are `shared` with another test that they would fit as well."""
    ambiguous = {token for token in shared if token.endswith(f"@{_case_digest(benchmark)}")}
    accept = tuple(token for token in benchmark.policy.accept if token not in ambiguous)
    return replace(benchmark, policy=replace(benchmark.policy, accept=accept))


def _judge(old: Benchmark, new: Benchmark, judgement: Judgement) -> tuple[Judgement, Note | None]:
    if (subject := _SUBJECTS.get(judgement.metric)) and _stands(judgement):
        if any(str(_code_change(subject, old, new, digest)) in new.policy.accept for digest in _digests(old, new)):
            return replace(judgement, excuse="accepted"), Note("accepted", f"this change of its {subject} was accepted")
        return judgement, Note("old accept", f"its accept= does not cover this change of its {subject}")
    if (growth := _growth(old, new, judgement)) is None:
        return judgement, None
    what = "a slowdown" if judgement.metric == "time" else f"a growth of its {_NAMES[judgement.metric]}"
    if (ceiling := _ceiling(old, new, judgement.metric, growth)) is None:
        text = f"its accept= was written for another baseline or an earlier change, and does not cover {what} here"
        return judgement, Note("old accept", text)
    agreed = f"{what} to {_figure(judgement.metric, ceiling)}"
    if growth.after <= ceiling * (1 + growth.threshold):
        return replace(judgement, excuse="accepted"), Note("accepted", f"{agreed} was accepted")
    if growth.at_least <= ceiling:
        reason = "noise could account for the part beyond what was accepted; more runs would settle it"
        judgement = replace(judgement, verdict=Verdict.INCONCLUSIVE, excuse="accepted", reason=reason)
    return judgement, Note("over accept", f"it has gone beyond what was accepted, {agreed}")


def _stands(judgement: Judgement) -> bool:
    return judgement.verdict is Verdict.REGRESSED and judgement.excuse is None


def _growth(old: Benchmark, new: Benchmark, judgement: Judgement) -> _Growth | None:
    """None unless it is a regression of a metric that has levels."""
    if judgement.verdict is not Verdict.REGRESSED:
        return None
    if judgement.metric == "memory":
        before, after = old.footprint.peak_bytes or 0, new.footprint.peak_bytes or 0
        return _Growth(before, after, after, new.policy.memory_threshold or MEMORY_THRESHOLD)
    if judgement.metric == "mean":
        return _Growth(max(typical_mean_s(old), 1e-9), typical_mean_s(new), typical_mean_s(new), MEAN_GROWTH - 1)
    if (found := judgement.comparison) is None or not found.baseline_s:
        return None
    # The 10th percentile may have supplied the proof, but the level must be the same whichever did.
    p99_s = median(run.summary.p99_s for run in old.runs)
    level = {"time": old.median_s, "tail": p99_s, "host": old.host_s}[judgement.metric] or found.baseline_s
    return _Growth(level, level * (1 + (found.change or 0)), level * (1 + (found.low or 0)), found.threshold)


def _ceiling(old: Benchmark, new: Benchmark, metric: str, growth: _Growth) -> float | None:
    """The highest level that the tokens allow from this entry's, each carrying on where another ends."""
    level, reach = growth.before, 1 + growth.threshold + GPU_SPREAD
    # A token from before the entry was measured again, as with a new driver, has moved as far as the entry did.
    timed = metric in ("time", "tail", "mean")
    scales = [1.0, *(old.median_s / earlier_s for earlier_s in old.refreshed_from_s if timed and earlier_s)]
    spans = [(each.low * scale, each.high * scale, each) for each in _unspent(old, new, metric) for scale in scales]
    while usable := {span: abs(span[0] - level) for span in spans if span[0] <= level * reach and level < span[1]}:
        low, high, token = min(usable, key=usable.__getitem__)
        spans = [span for span in spans if span[2] != token]
        # On a slower GPU of the model, both of the token's figures are that much higher.
        slower_gpu = level == growth.before and low < level <= low * (1 + GPU_SPREAD) and level**2 < low * high
        level = high * (level / low if slower_gpu else 1)
    return level if level > growth.before else None


def _unspent(old: Benchmark, new: Benchmark, metric: str) -> Iterator[_Levels]:
    for token in (parse(text) for text in new.policy.accept if text not in old.policy.accept):
        if isinstance(token, _Levels) and token.metric == metric and token.benchmark in _digests(old, new):
            yield token


def _cure(old: Benchmark, new: Benchmark, judgement: Judgement) -> _Token | None:
    digest = _digests(old, new)[0]
    if subject := _SUBJECTS.get(judgement.metric):
        return _code_change(subject, old, new, digest)
    if (growth := _growth(old, new, judgement)) is None or growth.after <= growth.before:
        return None
    high = growth.after
    # The same slowdown can come back after a speed-up, and its first token is spent by then.
    while (text := str(_Levels(judgement.metric, growth.before, high, digest))) in old.policy.accept:
        high *= _LAST_DIGIT
    marked = replace(new, policy=replace(new.policy, accept=(text,)))
    return None if _stands(_judge(old, marked, judgement)[0]) else parse(text)


def _code_change(subject: str, old: Benchmark, new: Benchmark, digest: str) -> _CodeChange:
    """The first token for this change that is not spent: the same change can come back after it was undone."""
    harm = work.harm_done(old, new) if subject == "work" else harm_done(old.footprint, new.footprint)
    candidates = (_CodeChange(subject, _digest((*harm, number)), digest) for number in count())
    return next(token for token in candidates if str(token) not in old.policy.accept)


def _replaces(cure: _Token, token: _Token | None, old: Benchmark, new: Benchmark) -> bool:
    if not isinstance(cure, _Levels) or not isinstance(token, _Levels):
        return False
    alike = token.metric == cure.metric and token.benchmark in _digests(old, new)
    return alike and cure.low <= token.low and token.high <= cure.high


def _figure(metric: str, level: float) -> str:
    return units.size(round(level)) if metric == "memory" else units.duration(level)


def _digests(old: Benchmark, new: Benchmark) -> list[str]:
    """Return what a token for this benchmark may end with: first its own digest, then those from before a rename."""
    names = (new.id, old.id, old.original_id or old.id)
    return [*(_digest((str(new.target), "id", name)) for name in names), _case_digest(new)]


def _case_digest(benchmark: Benchmark) -> str:
    """Return the digest that earlier releases printed, which leaves out the test's file and function."""
    if case := benchmark.numbered_case or TestId.parse(benchmark.test).case:
        rest = "".join(benchmark.numbered_id.partition(case)[1:])
    else:
        own_id = not benchmark.id.startswith(benchmark.test)
        rest = "".join(benchmark.id.partition("::")[1:]) if own_id else benchmark.id.removeprefix(benchmark.test)
    return _digest((str(benchmark.target), rest))


def _digest(facts: Sequence[object]) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:6]
