"""GitHub's Markdown, for a pull request or a step summary: what matters most comes first, and is the last to be cut."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from pytest_gpuperf.gate.evaluate import Report
from pytest_gpuperf.records import units
from pytest_gpuperf.records.benchmark import Benchmark, Key
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.statistics import Verdict
from pytest_gpuperf.report import facts, history, speedups, view
from pytest_gpuperf.report.explanation import CAUSES, explanation
from pytest_gpuperf.report.text import printable
from pytest_gpuperf.report.view import Row

COMMENT_BYTES = 65_000  # GitHub takes 65,536 characters; the rest is for what the posting step adds
STEP_SUMMARY_BYTES = 1 << 20
PAGE_URL = "GPUPERF_PAGE_URL"
_CUT_NOTE_BYTES = 500
_LONGEST_NAME, _LONGEST_SENTENCE = 300, 600
_WORD = re.compile(
    r"`([\w. ()=-]+)`([?:,;.]?)(?= |$)|\[[-+\d.]+, [-+\d.]+\][:,;]?(?= |$)|[^ ]+"
)  # an interval is one word
# Words that GitHub cannot take for markup, a link, a mention, an issue or an emoji.
_PLAIN_WORD = re.compile(r"(?!.*(?:www\.|gh-\d))(?:->|(?:[^\W_]|[-+.,;%=/'\"()])+:?)", re.IGNORECASE)
_LIST_MARKER = re.compile(r"[-+]+|\d+[.)]")


@dataclass(frozen=True)
class _Section:
    noun: str
    head: str
    items: Sequence[str]
    foot: str = "\n"
    share: float = 1.0
    """Of the room that is left, so that one long section leaves some for the next."""


def markdown(
    report: Report, limit_bytes: int = COMMENT_BYTES, recorded: Callable[[], Sequence[Benchmark]] = tuple
) -> str:
    report, pasts = history.of_report(report, recorded if history.compares_nothing(report) else tuple)
    overview = history.overview(report, pasts)
    title, subtitle = overview or (view.headline(report), view.standing(report))
    link = f" [Open the full report]({page})." if (page := _page()) else ""
    parts = [f"## gpuperf: {title.text}\n\n{_prose(subtitle)}.{link}\n\n"]
    room = limit_bytes - _size(parts[0]) - _CUT_NOTE_BYTES
    cut: Counter[str] = Counter()
    for section in _sections(report, pasts if overview else {}):
        kept = _fitting(section.items, int(room * section.share) - _size(section.head + section.foot))
        cut[section.noun] += len(section.items) - len(kept)
        if kept:
            parts.append("".join([section.head, *kept, section.foot]))
            room -= _size(parts[-1])
    if cut := +cut:
        left_out = ", ".join(units.counted(count, noun) for noun, count in cut.items())
        parts.append(f"**Cut to fit GitHub's size limit.** Left out: {left_out}. The HTML page has every benchmark.\n")
    return "".join(parts).rstrip() + "\n"


def _size(text: str) -> int:
    return len(text.encode())


def _fitting(items: Sequence[str], room: int) -> Sequence[str]:
    for index, item in enumerate(items):
        room -= _size(item)
        if room < 0:
            return items[:index]
    return items


def _sections(report: Report, pasts: Mapping[Key, history.Past]) -> Iterator[_Section]:
    yield _Section("error", "> [!CAUTION]\n", [f"> - {_prose(text)}\n" for text in report.problems], share=0.3)
    yield _Section("warning", "> [!WARNING]\n", [f"> - {_prose(text)}\n" for text in report.warnings], share=0.2)
    every = view.ranked(report)
    explained = [_explained(row) for row in every if _is_explained(row)]
    yield _Section("explanation", "", explained, foot="", share=0.6)
    failed = [f"- {_code(test)}: {_prose(why)}\n" for test, why in report.failed_tests.items()]
    yield _Section("failed test", "### Tests that failed for another reason\n\n", failed, share=0.2)
    absent = [f"- {_code(name)}: {_prose(why)}\n" for name, why in view.missing(report)]
    yield _Section("missing benchmark", "### In the baseline, and missing from this run\n\n", absent, share=0.3)
    yield from _history(pasts)
    changed, new, unchanged = (defaultdict[Target, list[Row]](list) for _ in range(3))
    for row in every:
        result = row.result
        quiet = not result.fails and all(each.verdict is Verdict.UNCHANGED for each in result.judgements[1:])
        if result.verdict is not Verdict.MISSING and not (quiet and (result.target, result.id) in pasts):
            group = {"unchanged": unchanged, "new": new}.get(view.label(result), changed) if quiet else changed
            group[result.target].append(row)
    for target, members in changed.items():
        header, lines = _table(members)
        yield _Section("table row", f"### {_device(target)}\n\n{header}", lines, share=0.9)
    yield from map(_speedups, speedups.tables(report))
    for target, members in new.items():
        header, lines = _table(members)
        yield _Section("new benchmark", f"### New on {_device(target)}\n\n{header}", lines, share=0.9)
    yield _Section("remark", _folded("Reasons and warnings"), list(_remarks(every)), "\n</details>\n\n", share=0.4)
    for target, members in unchanged.items():
        header, lines = _table(members)
        head = f"{_folded(f'{len(members)} unchanged')}{_device(target)}\n\n{header}"
        yield _Section("unchanged benchmark", head, lines, "\n</details>\n\n")


def _history(pasts: Mapping[Key, history.Past]) -> Iterator[_Section]:
    for target in sorted({target for target, _ in pasts}):
        found = sorted(
            ((name, past) for (own, name), past in pasts.items() if own == target), key=lambda pair: pair[1].urgency
        )
        headers = ["benchmark", *history.cells(found[0][1])]
        lines = [_line([_code(name), *map(_prose, history.cells(past).values())]) for name, past in found]
        head = f"### History on {_device(target)}\n\n{_line(headers)}|{'---|' * len(headers)}\n"
        yield _Section("history row", head, lines, share=0.6)
        events = [f"- {_code(name)}: {_prose(event.text)}\n" for name, past in found for event in past.events()]
        yield _Section("event", "", events, share=0.6)


def _page() -> str:
    """Where the HTML page will be published, if the user has said."""
    return quote(os.environ.get(PAGE_URL, "").partition("#")[0], safe="/:?&=%+@")


def _name(row: Row) -> str:
    page, name = _page(), _code(row.name)
    return f"[{name}]({page}#{urlencode({'open': row.key}, safe='/:')})" if page else name


def _folded(title: str) -> str:
    return f"<details><summary>{title}</summary>\n\n"


def _device(target: Target) -> str:
    return _prose(view.heading(target))


def _is_explained(row: Row) -> bool:
    return row.result.fails or row.result.regressed or row.result.maybe_slower


def _explained(row: Row) -> str:
    result = row.result
    why = explanation(result, row.old)
    title = "Fails" if result.fails else "Regressed, not failing" if result.regressed else "May be slower"
    lines = [f"### {title}: {_name(row)}", ""]
    lines += [f"- {_prose(str(text))}" for text in (*why.statements, f"on {view.heading(result.target)}")]
    if why.causes:
        lines.append(f"- {CAUSES}:")
        lines += [f"  - {_prose(cause)}" for cause in why.causes]
    lines += [f"- warning: {_prose(text)}" for text in why.warnings]
    if why.accept:
        lines.append(f"- to agree to it in review: {_code(why.accept)}")
    return "\n".join(lines) + "\n\n"


def _table(members: Sequence[Row]) -> tuple[str, list[str]]:
    """The header and the lines, for the rows of one target."""
    timed, memory = members[0].result.target.timed, any(row.peak_bytes is not None for row in members)
    names: tuple[str, ...] = ("change [interval]", "baseline", "now") if timed else facts.RESOURCES
    if timed and memory:
        names += ("peak memory",)
    lines = []
    for row in members:
        verdict = f"**{row.label}, fails**" if row.result.fails else row.label
        figures = _times(row)[: len(names)] if timed else _resources(row)
        lines.append(_line([_name(row), verdict, *figures, _prose(", ".join(row.flags()))]))
    return _line(["benchmark", "verdict", *names, "warnings"]) + f"|---|---|{'--:|' * len(names)}---|\n", lines


def _speedups(table: speedups.Table) -> _Section:
    def text(cell: speedups.Cell) -> str:
        speedup, figures, required = cell.lines()
        return "<br/>".join(filter(None, (f"**{speedup}**" if cell.speedup else speedup, ", ".join(figures), required)))

    parameters = table.parameters or ("",)
    head = (
        f"### Speed-ups of {_code(table.test)}\n\n"
        f"{_prose(table.legend)}, on {_device(table.target)}.\n\n"
        f"{_line([*map(_prose, (*parameters, *table.columns))])}"
        f"|{'---|' * len(parameters)}{'--:|' * len(table.columns)}\n"
    )
    lines = [_line([*map(_prose, row.labels or ("",)), *map(text, row.cells)]) for row in table.rows]
    foot = "\n" + "".join(f"- {_prose(note)}\n" for note in table.notes) + "\n"
    if len(lines) > 1:
        means = map(table.mean, range(len(table.columns)))
        foot = _line(["geometric mean", *[""] * (len(parameters) - 1), *means]) + foot
    return _Section("speed-up row", head, lines, foot, share=0.6)


def _line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |\n"


def _times(row: Row) -> list[str]:
    memory = units.size(row.peak_bytes)
    moved = any(each.metric == "memory" and each.verdict is not Verdict.UNCHANGED for each in row.result.judgements)
    if moved and row.old:
        memory = f"{units.size(row.old.footprint.peak_bytes)} -> {memory}"
    return [
        view.change_with_interval(row.result.comparison),
        units.duration(row.old_s),
        units.duration(row.new_s),
        memory,
    ]


def _resources(row: Row) -> list[str]:
    pairs = zip(facts.resource_cells(row.old), facts.resource_cells(row.result.benchmark), strict=True)
    cells = (now if old in (now, units.UNKNOWN) else f"{old} -> {now}" for old, now in pairs)
    return list(map(_prose, cells))


def _remarks(every: Sequence[Row]) -> Iterator[str]:
    """Yield a line for each remark on the results that have no section of their own."""
    results = [row.result for row in every if not _is_explained(row) and row.result.verdict is not Verdict.MISSING]
    for (label, text), names in view.remarks(results).items():
        yield f"- {_prose(f'{label}: {text}')} ({units.listed([_code(name) for name in names])})\n"


def _clipped(text: str, most: int) -> str:
    """The end stays, since that is where the parameters of an id are."""
    text = printable(text)
    return text if len(text) <= most else f"{text[: most // 2]}...{text[-most // 2 :]}"


def _code(text: str) -> str:
    text = _clipped(text, _LONGEST_NAME) or " "
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if {text[0], text[-1]} & {"`", " "} else ""
    return f"{fence}{padding}{text}{padding}{fence}"


def _prose(text: str) -> str:
    """Escaping would not stop GitHub from linking @names and #numbers, so any doubtful word becomes code."""

    def word(found: re.Match[str]) -> str:
        starts_list = found.start() == 0 and _LIST_MARKER.fullmatch(found[0])
        if _PLAIN_WORD.fullmatch(found[0]) and not starts_list:
            return found[0]
        if found[1]:
            return _code(found[1]) + found[2]
        return _code(found[0][:-1]) + found[0][-1] if found[0][1:].endswith((":", ",", ";")) else _code(found[0])

    return " ".join(map(word, _WORD.finditer(_clipped(text, _LONGEST_SENTENCE).strip())))
