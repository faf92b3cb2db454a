"""What a `code:` token is a digest of. Users hold such tokens in their tests, so no text here may ever change."""

from pytest_gpuperf.gate.findings import Finding
from pytest_gpuperf.gate.resources import costs, kernel_changes
from pytest_gpuperf.records.footprint import Footprint

# The first tokens were digests of these sentences. A kind that is not here is known by its name and figures.
_SENTENCES = {
    "no tensor cores": "no longer uses tensor cores",
    "no warpgroups": "no longer uses the tensor cores' warpgroup instructions, only the older ones",
    "fewer tensor cores": "{lost} of {before} tensor core instructions became fp32 multiply-adds",
    "no bulk copies": "no longer uses bulk copies (TMA)",
    "no asynchronous copies": "no longer uses asynchronous copies",
    "narrower": "{wide}-bit {direction}s became {narrow}-bit",
    "some narrower": "{lost} of {before} {wide}-bit {direction}s became {narrow}-bit",
    "stores in a loop": "global stores are now inside a loop",
    "global atomics": "shared atomics became global ones",
    "local memory": "spills or keeps {after} bytes in local memory, up from {before}",
    "more spills": "spills {after} bytes, up from {before}",
    "spills": "spills {after} bytes",
    "longer": "it takes {after} instructions, up from {before}, and moves no more data",
    "longer loops": "its loops take {after} instructions, up from {before}, and moves no more data",
    "many launches": "{name} is launched {after} times, up from {before}",
    "early wait": "it now waits for a kernel's results before its work is done",
}


def harm_done(old: Footprint, new: Footprint) -> list[object]:
    """Return what an acceptance is tied to. Source lines and registers are left out, since harmless edits move them.

    Excused findings count, so that a token which was printed while they failed still accepts the rest of its change.
    """
    found: list[object] = []
    for each in changes.findings if (changes := kernel_changes(old, new)) else ():
        if each.kind == "worse resources":
            found.append([costs(side.resources) for side in (old, new) if side.resources])
        elif each.suspect:
            found.append(f"{each.kernel}: {_text(each)}" if each.kernel else _text(each))
    return found


def _text(finding: Finding) -> str:
    match finding.kind, finding.figures:
        case "fp64", {"gained": gained}:
            *first, last = (_many(n, name[5:] if index else name) for index, (name, n) in enumerate(gained.items()))
            listed = f"{', '.join(first)} and {last}" if first else last
            return f"{listed} {'is' if sum(gained.values()) == 1 else 'are'} new"
        case "slow path" | "stall" | "call", {"name": name, "gain": gain, "inside": inside}:
            if gain <= 0 or inside > gain:
                return f"{_many(inside, name)} {'is' if inside == 1 else 'are'} now inside a loop"
            where = "" if inside <= 0 else " inside a loop" if inside == gain else f", {inside} inside a loop"
            return f"{_many(gain, name)} {'is' if gain == 1 else 'are'} new{where}"
        case "local memory", {"before": 0, "after": after}:
            return f"spills or keeps {after} bytes in local memory"
        case "fewer blocks", {"before": before, "after": after}:
            return f"the same code runs on {_many(after, 'block')}, down from {before}"
        case "no kernel", {"names": names}:
            return f"it no longer launches any Triton kernel, and did launch {', '.join(names)}"
        case kind, figures if kind in _SENTENCES:
            return _SENTENCES[kind].format(**figures)
    return repr((finding.kind, sorted(finding.figures.items())))


def _many(count: int, name: str) -> str:
    if count == 1:
        return f"1 {name}"
    return f"{count} {name.replace('sine or', 'sines or')}{'es' if name.endswith('s') else 's'}"
