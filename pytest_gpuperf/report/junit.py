"""A result as the properties of a JUnit test case."""

from collections.abc import Iterator

from pytest_gpuperf.records.result import Result


def properties(result: Result) -> Iterator[tuple[str, object]]:
    benchmark = result.benchmark
    assert benchmark
    figures: dict[str, object] = {"backend": result.target.backend, "verdict": result.verdict.value}
    for source, keys in (
        (benchmark if benchmark.runs else None, ("median_s", "spread", "host_s", "bytes_per_s", "flops_per_s")),
        (benchmark, ("bus_bytes_per_s", "items_per_s")),
        (result.comparison, ("baseline_s", "change", "low", "high", "detectable")),
        (benchmark.footprint.resources, ("registers", "local_bytes", "spill_store_bytes", "occupancy")),
        (benchmark.footprint, ("peak_bytes",)),
    ):
        figures |= {key: getattr(source, key) for key in keys if source}
    figures["code_changed"] = result.judgements[0].kind == "changed" or None
    figures["fails_on"] = ", ".join(each.metric for each in result.judgements if each.fails) or None
    figures |= {f"extra_info.{key}": value for key, value in benchmark.extra_info.items()}
    prefix = ".".join(filter(None, ("gpuperf", benchmark.measurement, None if benchmark.runs else result.target.model)))
    return ((f"{prefix}.{key}", value) for key, value in figures.items() if value is not None)
