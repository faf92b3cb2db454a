"""`gpuperf merge SHARD... -o OUT` joins the result files of one run that was split over several jobs."""

import argparse
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

from msgspec.structs import replace

from pytest_gpuperf.cli import OK, sources
from pytest_gpuperf.gate import evaluate
from pytest_gpuperf.gate.comparability import all_changes, changes
from pytest_gpuperf.records.benchmark import Environment
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.foreign import tool_of
from pytest_gpuperf.records.result import VERSION, Document, Result
from pytest_gpuperf.records.units import counted
from pytest_gpuperf.report.text import wrapped
from pytest_gpuperf.report.view import tally
from pytest_gpuperf.store import files, format

Shard = tuple[str, Document]
"""With the name by which the user knows it."""


def declare_merge(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shards", nargs="+", metavar="SHARD", help="a file that pytest --gpuperf-json wrote")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", type=Path, help="the result file to write")
    parser.add_argument(
        "--partial",
        action="store_true",
        help="the shards are only part of the suite: do not report the rest as missing",
    )
    sources.declare(parser, "storage")


def run_merge(options: argparse.Namespace) -> int:
    files.check_result_path(options.output)
    merged = _merge([(name, sources.load(name, options)) for name in options.shards], options.partial)
    if any(benchmark.policy.min_speedup for benchmark in merged.benchmarks):  # its reference may be in another shard
        merged = replace(merged, verdicts=evaluate.document(evaluate.recorded(merged), options.partial).verdicts)
    files.write_atomically(options.output, format.encode(merged))
    verdicts = f": {tally(merged.verdicts)}" if merged.verdicts else ""
    what = f"{counted(len(merged.benchmarks), 'benchmark')} from {counted(len(options.shards), 'shard')}"
    print(wrapped(f"Wrote {what} to {options.output}{verdicts}"))
    return OK


def _merge(shards: Sequence[Shard], partial: bool) -> Document:
    for shard in shards:
        _check_kind(*shard)
    _check_disjoint(shards)
    _check_alike(shards)
    documents = [document for _, document in shards]
    benchmarks = tuple(benchmark for document in documents for benchmark in document.benchmarks)
    measured = {benchmark.key for benchmark in benchmarks}
    verdicts: dict[tuple[Target, str], Result] = {}
    for document in documents:
        elsewhere = measured - {benchmark.key for benchmark in document.benchmarks}
        verdicts |= {
            key: result for result in document.verdicts if (key := (result.target, result.id)) not in elsewhere
        }
    for former in [(result.target, result.renamed_from) for result in verdicts.values() if result.renamed_from]:
        if former not in measured:  # the other shards took it for missing
            verdicts.pop(former, None)
    return replace(
        documents[0],
        version=VERSION,
        partial=partial,
        failed_tests={test: why for document in documents for test, why in document.failed_tests.items()},
        problems=tuple(dict.fromkeys(text for document in documents for text in document.problems)),
        errors=tuple(dict.fromkeys(text for document in documents for text in document.errors)),
        warnings=tuple(dict.fromkeys(text for document in documents for text in document.warnings)),
        benchmarks=benchmarks,
        verdicts=tuple(verdicts[key] for key in sorted(verdicts)),
        absences=tuple(absence for document in documents for absence in document.absences),
    )


def _check_kind(name: str, document: Document) -> None:
    advice = "A shard is what pytest --gpuperf-json writes"
    if tool := tool_of(document.benchmarks):
        raise GpuperfError(f"{name} holds results of {tool}. {advice}")
    if document.kind != "results":
        raise GpuperfError(f"{name} is a baseline. {advice}")


def _check_disjoint(shards: Sequence[Shard]) -> None:
    owners: dict[tuple[Target, str], Shard] = {}
    for name, document in shards:
        for benchmark in document.benchmarks:
            if owner := owners.get(benchmark.key):
                if owner[1] == document:
                    raise GpuperfError(f"{owner[0]} and {name} are the same file, or copies of one. Give it once")
                raise GpuperfError(
                    f"{benchmark.id} was measured on {benchmark.target} in both {owner[0]} and {name}. "
                    "Shards must select different tests"
                )
            owners[benchmark.key] = name, document


def _check_alike(shards: Sequence[Shard]) -> None:
    """Refuse shards of different checkouts or environments. A shard knows only the versions that its tests loaded."""
    distinct: dict[object, tuple[str, Target, Environment]] = {}
    for name, document in shards:
        for each in document.benchmarks:
            seen = each.environment
            facts = each.target, seen.commit, seen.dirty, str(seen.versions), str(seen.metadata)
            distinct.setdefault(facts, (name, each.target, seen))
    for (name, target, one), (other_name, other_target, other) in combinations(distinct.values(), 2):
        if (one.commit, one.dirty) != (other.commit, other.dirty):
            raise GpuperfError(
                f"{name} is from {_checkout(one)}, and {other_name} from {_checkout(other)}. "
                "Run every shard on the same checkout"
            )
        versions, metadata = changes(one.versions, other.versions), all_changes(one.metadata, other.metadata)
        if target == other_target and (versions or metadata):
            raise GpuperfError(
                f"{name} and {other_name} have different {'versions' if versions else 'metadata'} for {target}: "
                f"{', '.join(versions or metadata)}. Run them in one environment, or keep them apart with --gpuperf-tag"
            )


def _checkout(environment: Environment) -> str:
    if environment.commit is None:
        return "no known commit"
    commit = f"commit {environment.commit[:12]}"
    return f"{commit} with uncommitted changes" if environment.dirty else commit
