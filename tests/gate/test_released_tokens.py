"""Users hold these tokens in their tests. Release 0.1.0 printed each one for the change beside it."""

import dataclasses

import pytest
from msgspec.structs import replace

from factories import benchmark
from pytest_gpuperf.gate import findings
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Method, Policy
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Code, Footprint, LaunchGroup, Resources
from pytest_gpuperf.records.statistics import Verdict

UNTIMED = {"processes": 0, "target": Target("compile", "sm_90"), "method": Method("none", "none")}
SIZES = {"registers": 16, "static_shared_bytes": 0, "dynamic_shared_bytes": 0, "local_bytes": 0, "spill_load_bytes": 0}
RESOURCES = Resources(**SIZES, spill_store_bytes=0, max_threads=None, occupancy=1.0, limiter=None, source="a")
LOAD, STORE, WIDE, MMA = "32-bit load", "32-bit store", "128-bit load", "tensor core instruction"
FP64 = {"fp64 multiplication": 4, "fp64 addition": 1, "fp64 conversion": 8}


def code(outside=None, inside=None, local_bytes=0):
    outside, inside = outside or {}, inside or {}
    mix = {name: outside.get(name, 0) + inside.get(name, 0) for name in {LOAD: 0} | outside | inside}
    depth = 1 if inside else 0
    return Code(
        digest=repr((mix, inside, local_bytes)), mix=mix, in_loops=inside, loop_depth=depth, local_bytes=local_bytes
    )


def raw(*mixes, local_bytes=0, **resources):
    found = replace(RESOURCES, local_bytes=local_bytes, **resources)
    return benchmark(
        footprint=Footprint(resources=found, code={"scale": code(*mixes, local_bytes=local_bytes)}), **UNTIMED
    )


def triton(machine_code=None, stopped_at=None, **work):
    launched = LaunchGroup(**{"name": "softmax", "count": 1, "grid": (256,)} | work)
    codes = {launched.name: machine_code} if machine_code else {}
    footprint = Footprint(work=(launched,) if launched.count else (), code=codes, dry_run=True, stopped_at=stopped_at)
    return benchmark(footprint=footprint, **UNTIMED)


CHANGES = {
    "fp64": (raw(), raw(FP64)),
    "one fp64": (raw(), raw({"fp64 addition": 1})),
    "tensor cores": (raw({MMA: 8}), raw()),
    "warpgroups": (raw({f"warpgroup {MMA}": 2}), raw({MMA: 32})),
    "some tensor cores": (raw({MMA: 8}), raw({MMA: 4, "fp32 multiply-add": 260})),
    "bulk copies": (raw({"bulk copy": 1}), raw({"asynchronous copy": 8})),
    "asynchronous copies": (raw({"asynchronous copy": 8}), raw()),
    "narrower": (raw({WIDE: 1}), raw({LOAD: 4})),
    "some narrower": (raw({WIDE: 2}), raw({WIDE: 1, LOAD: 4})),
    "sines": (raw(), raw({"fp32 sine or cosine": 2})),
    "into a loop": (raw({"fp32 division": 1}, {LOAD: 1}), raw({}, {LOAD: 1, "fp32 division": 1})),
    "in a loop": (raw({}, {LOAD: 1}), raw({}, {LOAD: 1, "volatile access": 2})),
    "partly in a loop": (raw({}, {LOAD: 1}), raw({"global atomic": 1}, {LOAD: 1, "global atomic": 1})),
    "stores": (raw({STORE: 1}, {LOAD: 1}), raw({}, {LOAD: 1, STORE: 1})),
    "global atomics": (raw({}, {LOAD: 1, "shared atomic": 1}), raw({}, {LOAD: 1, "global atomic": 1})),
    "printf": (raw(), raw({"printf call": 1})),
    "longer": (raw({LOAD: 1, "instruction": 20}), raw({LOAD: 1, "instruction": 90})),
    "longer loops": (raw({}, {LOAD: 1, "instruction": 20}), raw({}, {LOAD: 1, "instruction": 90})),
    "local memory": (raw(local_bytes=64), raw(local_bytes=412)),
    "spills": (raw(), raw(local_bytes=64, spill_store_bytes=48, occupancy=0.5)),
    "fp64 and occupancy": (raw(), raw(FP64, occupancy=0.5)),
    "Triton's code": (triton(code()), triton(code(local_bytes=64))),
    "Triton's spills": (triton(), triton(spills=16)),
    "one block": (triton(), triton(grid=(1,))),
    "launches": (triton(), triton(count=8)),
    "no kernel": (triton(), triton(count=0)),
    "early wait": (triton(), triton(stopped_at="ops.py:41")),
    "time": (benchmark(ns=80_000), benchmark(ns=96_000)),
    "memory": tuple(benchmark(footprint=Footprint(peak_bytes=size << 20)) for size in (64, 96)),
}
TOKENS = {
    "fp64": "code:45d467@d87655",
    "one fp64": "code:d4eaca@d87655",
    "tensor cores": "code:4a14cb@d87655",
    "warpgroups": "code:9fdfe8@d87655",
    "some tensor cores": "code:8518a6@d87655",
    "bulk copies": "code:ead90d@d87655",
    "asynchronous copies": "code:1438f7@d87655",
    "narrower": "code:6838ec@d87655",
    "some narrower": "code:e312c7@d87655",
    "sines": "code:7ed790@d87655",
    "into a loop": "code:90c6fe@d87655",
    "in a loop": "code:431cb1@d87655",
    "partly in a loop": "code:f88d77@d87655",
    "stores": "code:09954d@d87655",
    "global atomics": "code:a3a9f5@d87655",
    "printf": "code:ded7a0@d87655",
    "longer": "code:c45405@d87655",
    "longer loops": "code:11bb21@d87655",
    "local memory": "code:cc19ec@d87655",
    "spills": "code:c04967@d87655",
    "fp64 and occupancy": "code:6bb7a7@d87655",
    "Triton's code": "code:949830@d87655",
    "Triton's spills": "code:2f2781@d87655",
    "one block": "code:62adaa@d87655",
    "launches": "code:439e09@d87655",
    "no kernel": "code:cf5ebc@d87655",
    "early wait": "code:831fa3@d87655",
    "time": "80us->96us@f85eb1",
    "memory": "64MiB->96MiB@f85eb1",
}


@pytest.mark.parametrize(("change", "token"), TOKENS.items())
def test_a_released_token_still_accepts_its_change(change, token, monkeypatch):
    for name, kind in findings.KINDS.items():
        monkeypatch.setitem(findings.KINDS, name, dataclasses.replace(kind, fact="in other words"))
    old, new = CHANGES[change]
    gate = Gate([old], frozenset([Verdict.REGRESSED]))
    assert gate.judge(new).fails
    assert not gate.judge(replace(new, policy=Policy(accept=(token,)))).fails
