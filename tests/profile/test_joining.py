from itertools import permutations

import pytest

from profile_builder import Builder
from pytest_gpuperf.profile import bound, occupancy
from pytest_gpuperf.profile.joining import join
from pytest_gpuperf.profile.kernel_identity import Matcher, normalise
from pytest_gpuperf.profile.model import Device
from pytest_gpuperf.profile.shell.short_names import function_of
from pytest_gpuperf.profile.view import view_of

TORCH = "void at::native::(anonymous namespace)::fill<4, true, at::Array<char*, 1> >(int, float const*)"
NSYS = "void at::native::<unnamed>::fill<(int)4, (bool)1, at::Array<char *, (int)1>>(int, const T2 *)"
NCU = "void fill<4, 1, Array<char *, 1>>(int, const T2 *)"


def timeline(kind, *names, origin_ns=0, card=None):
    build = Builder(kind, f"{kind}.file")
    build.devices[0] = card or Device()
    for at, name in enumerate(names):
        build.op(f"op of {name}", 100 * at, 20)
        build.call("launch", 100 * at + 5, 5, correlation=at)
        build.kernel(name, 100 * at + 30, 50, correlation=at)
    return build.finish(origin_ns)


def counters(*names, card=None):
    build = Builder("ncu", "ncu.file")
    build.devices[0] = card or Device()
    for name in names:
        build.kernel(name, None, 70)
        build.add("metrics", counter=build.add("counters", name=name, compute_pct=80), name="m", value=1)
    return build.finish()


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (TORCH, NSYS),
        (TORCH, NCU),
        ("void k<f(T&)::{lambda(float)#1}>(int)", "void k<f(T &)::[lambda(float) (instance 1)]>(int)"),
        ("_ZN2at4fillILi4EEEvPf", "void at::fill<(int)4>(float *)"),
        ("gemm.kd", "gemm"),
        ("void a::<unnamed>::k<a::<unnamed>::B<(int)2>>(T1)", "void unnamed>::k<unnamed>::B<2>>(T1)"),
        ("void k<<unnamed>::B>(T1)", "void k<unnamed>::B>(T1)"),
        (
            "void k<f()::{lambda()#2}::operator()() const::{lambda(float)#1}>(int)",
            "void k<f()::[lambda() (instance 2)]::operator ()() lambda(float) (instance 1)]>(int)",
        ),
        ("std::enable_if<!(false), void>::type a::k<6>(P)", "enable_if<!T3, void>::type k<6>(T5)"),
    ],
)
def test_spellings_of_one_kernel(one, other):
    assert normalise(one) == normalise(other)


@pytest.mark.parametrize("name", ["enable_if<!T3, void>::type k<6>(T5)", "void unnamed>::k<unnamed>::B<2>>(T1)"])
def test_a_name_that_ncu_has_clipped_is_labelled_by_its_function(name):
    assert function_of(name) == "k"


def section(path, *durations_ns, **figures):
    build = Builder("ncu", path)
    for duration_ns in durations_ns:
        shape = {"name": "k", "grid": (9, 1, 1), "block": (32, 1, 1)}
        if duration_ns:
            build.add("kernels", duration_ns=duration_ns, **shape)
        row = build.add("counters", duration_ns=duration_ns, **shape, **figures)
        build.add("advice", counter=row, rule=path, message="own")
        build.add("advice", counter=row, rule="shared", message="in every file")
    return build.finish()


def test_the_sections_of_a_launch_join_in_any_order():
    files = [
        section("a", 70, 90, compute_pct=10, memory_pct=80),
        section("b", None, None, achieved_occupancy_pct=11.3),
        section("c", 75, l2_hit_pct=50),
    ]
    for order in permutations(files):
        view = view_of(join(order))
        found = bound(view, "k")
        assert (found.measured_launches, found.memory_pct, found.l2_hit_pct) == (2, 80, 50)
        assert sorted(rule.rule for rule in found.advice) == ["a", "b", "shared"]
        assert [(row.occupancy_pct, row.time_ns) for row in occupancy(view).kernels] == [(pytest.approx(11.3), 160)]


def test_other_template_arguments_or_parameters_are_another_kernel():
    matcher = Matcher(["void k<1>(int)", "void k<2>(int)", "f(int)", "f(float const*)"])
    assert matcher.candidates("k<3>(int)") == []
    assert matcher.candidates("k<(int)2>(T1)") == ["void k<2>(int)"]
    assert matcher.candidates("f(const float *)") == ["f(float const*)"]
    assert matcher.candidates("k") == matcher.candidates("_ZN2at1kI??") == ["void k<1>(int)", "void k<2>(int)"]


@pytest.mark.parametrize("step", [1, -1])
def test_counters_join_the_timeline_and_add_no_launch_that_it_has(texts, step):
    profile = join([timeline("kineto", TORCH, TORCH), counters(NCU, "only here")][::step])
    assert texts(profile, "kernels") == [TORCH, TORCH, "only here"]
    assert texts(profile, "counters") == texts(profile, "metrics", "counter") == [TORCH, "only here"]
    assert "kineto.file has" in profile.layers[::step][1].notes[0]


def test_a_name_that_fits_several_kernels_joins_none(texts):
    profile = join([timeline("nsys", "k<1>()", "k<2>()"), counters("k")])
    assert (len(profile.kernels), texts(profile, "counters")) == (2, ["k"])
    assert "match several" in profile.layers[1].notes[-1]


def test_of_two_tools_one_gives_the_timeline_and_the_other_the_card(texts):
    nsys = timeline("nsys", NSYS, NSYS, NSYS, card=Device(name="A100", peak_bytes_per_s=2e12))
    profile = join([nsys, timeline("kineto", TORCH, card=Device(name="A100", sm_count=108))])
    assert (texts(profile, "kernels"), len(profile.calls)) == ([TORCH], 1)
    assert profile.devices == {0: Device(name="A100", peak_bytes_per_s=2e12, sm_count=108)}


@pytest.mark.parametrize("make", [lambda: timeline("nsys", "a", "b"), lambda: counters("a", "b")])
def test_a_file_given_twice_counts_once(make):
    assert len(join([make(), make()]).kernels) == 2


def test_totals_of_kernels_on_the_timeline_are_not_counted():
    build = Builder("proton")
    for name in ("a", "b"):
        build.add("totals", name=name, launches=3, duration_ns=30)
    assert join([build.finish(), timeline("kineto", "a")]).totals.counted.tolist() == [False, True]


def test_ranks_share_a_clock_and_keep_their_devices_processes_and_operators(texts):
    profile = join([timeline("kineto", "a", "b", origin_ns=1007), timeline("kineto", "b", "a", origin_ns=1000)])
    kernels = profile.kernels
    assert (profile.origin_ns, kernels.start_ns.tolist()) == (1000, [30, 37, 130, 137])
    assert kernels.device.tolist() == kernels.process.tolist() == [1, 0, 1, 0]
    assert texts(profile, "kernels", "op") == ["op of b", "op of a", "op of a", "op of b"]


def test_a_timeline_of_another_day_follows_without_the_gap():
    profile = join([timeline("kineto", "a"), timeline("kineto", "a", origin_ns=10**18)])
    assert (profile.kernels.start_ns.tolist(), list(profile.devices)) == ([30, 110], [0])


def test_another_model_is_another_device():
    cards = [Device(compute_capability=capability) for capability in ((8, 0), (9, 0), (9, 0))]
    profile = join([timeline("nsys", "a", card=cards[0]), counters("b", card=cards[1]), counters("c", card=cards[2])])
    assert profile.kernels.device.tolist() == [0, 1, 1]
