"""What a pasted marker covers, and what it does not."""

import pytest
from msgspec.structs import replace

from factories import A100, benchmark, environment, fail_on, run
from pytest_gpuperf.cli.editing import Renaming
from pytest_gpuperf.gate import acceptance
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.records.benchmark import Method, Policy
from pytest_gpuperf.records.footprint import Footprint
from pytest_gpuperf.report.failure import failure_message
from pytest_gpuperf.store.gpu_entries import downsampled


def at(us, accept=(), name="test_a", **fields):
    return marked(benchmark(name, us * 1000, **fields), accept)


def marked(entry, accept):
    return replace(entry, policy=replace(entry.policy, accept=accept))


def judge(old, new):
    return Gate([downsampled(old)], fail_on()).judge(new)


def offered(old, new):
    """The tokens of the marker that the failure prints, which must cure it."""
    tokens = acceptance.tokens(acceptance.marker(judge(old, new), old).split('"')[1])
    assert not judge(old, marked(new, tokens)).fails
    return tokens


def levels(tokens):
    return [token.partition("@")[0] for token in tokens]


ACCEPTED = offered(at(80), at(96))


def test_a_token_covers_the_levels_that_it_names():
    assert levels(ACCEPTED) == ["80us->96us"]
    for old_us, new_us in [(80, 96), (80.2, 96.3), (78, 96), (83, 99.6), (90, 96)]:
        assert not judge(at(old_us), at(new_us, ACCEPTED)).fails
    for old_us, new_us in [(80, 100), (60, 96), (96, 115), (94, 112)]:
        assert judge(at(old_us), at(new_us, ACCEPTED)).fails


def test_a_second_slowdown_needs_a_second_token_and_both_hold_against_the_release():
    both = offered(at(96, ACCEPTED), at(120, ACCEPTED))
    assert levels(both) == ["80us->96us", "96us->120us"]
    assert not judge(at(80), at(120, both)).fails
    assert judge(at(80), at(120, both[1:])).fails
    assert levels(offered(at(80), at(120, ACCEPTED))) == ["80us->120us"]


def test_tokens_move_with_a_release_that_is_measured_again():
    release, later = at(120, refreshed_from_s=(80e-6,)), offered(at(144, ACCEPTED), at(180, ACCEPTED))
    assert not judge(release, at(144, ACCEPTED)).fails
    assert judge(release, at(180, ACCEPTED)).fails
    assert not judge(release, at(180, later)).fails
    assert judge(release, at(200, later)).fails


def test_the_same_slowdown_after_a_speed_up_fails_and_gets_another_token():
    assert judge(at(80, ACCEPTED), at(96, ACCEPTED)).fails
    assert offered(at(80, ACCEPTED), at(96, ACCEPTED)) != ACCEPTED


def test_a_token_covers_no_other_test_parameter_measurement_or_model():
    tokens = offered(at(80, name="test_a[1]"), at(96, name="test_a[1]"))
    for fields, fails in [
        ({"name": "test_a[1]"}, False),
        ({"name": "test_b[1]"}, True),
        ({"name": "other.py::test_a[1]"}, True),
        ({"name": "test_a[2]"}, True),
        ({"name": "test_a[1]", "id": "test_k.py::test_a[1]::backward"}, True),
        ({"name": "test_a[1]", "target": A100}, True),
    ]:
        assert judge(at(80, **fields), at(96, tokens, **fields)).fails == fails
    assert offered(at(80, name="test_a[2]"), at(96, tokens, name="test_a[2]"))[0] == tokens[0]


def test_a_token_follows_a_rename():
    gate, new = Gate([at(80)], fail_on()), at(96, ACCEPTED, "test_b")
    gate.treat_as_renamed(new, at(80).id)
    assert [note.code for note in gate.judge(new).notes] == ["renamed", "accepted"]
    assert not judge(Renaming(at(80).id, new.id)(at(80)), new).fails


@pytest.mark.parametrize(
    ("token", "fields"),
    [
        ("80us->96us@f85eb1", {}),
        ("80us->96us@9e468a", {"name": "test_a[1]"}),
        ("80us->96us@aab097", {"id": "gemm::fwd"}),
    ],
)
def test_a_token_that_names_no_test_still_holds_once(token, fields):
    assert not judge(at(80, **fields), at(96, (token,), **fields)).fails
    assert judge(at(80, (token,), **fields), at(96, (token,), **fields)).fails
    assert levels(offered(at(80, **fields), at(120, (token,), **fields))) == ["80us->120us"]


@pytest.mark.parametrize("before_mib", [0, 64])
def test_one_marker_cures_every_metric(before_mib):
    def entry(us, slow_us, host_us, mib):
        samples = [us * 1000 + index % 7 for index in range(190)] + [slow_us * 1000] * 10
        each_run = {"samples_ns": samples, "host": run(host_us * 1000).summary, "mean_ns": sum(samples) // 200}
        policy = Policy(tail_threshold=0.1, host_threshold=0.2)
        return benchmark(each_run=each_run, policy=policy, footprint=Footprint(peak_bytes=mib << 20))

    old = entry(80, 81, 10, before_mib)
    tokens = offered(old, entry(96, 9000, 30, 96))
    assert levels(tokens) == [
        "80us->96us",
        "tail:81us->9ms",
        "mean:80.05us->541.2us",
        "host:10us->30us",
        "64MiB->96MiB" if before_mib else "0B->96MiB",
    ]
    for worse in (entry(96, 30_000, 30, 96), entry(96, 9000, 60, 96), entry(96, 9000, 30, 128)):
        assert judge(old, marked(worse, tokens)).fails


def test_no_token_is_offered_for_what_it_cannot_cure():
    for new in (at(80, policy=Policy(budget_s=1e-6)), at(96, method=Method("events", "warm"))):
        result = judge(at(80), marked(new, ACCEPTED))
        assert result.fails
        assert acceptance.marker(result, at(80)) is None


def test_a_token_with_a_percentage_is_no_error_and_the_failure_offers_one_that_works():
    tokens = acceptance.tokens("+20%@5fafbf")
    assert not judge(at(100), at(100, tokens)).fails
    assert "100us->120us" in acceptance.marker(judge(at(100), at(120, tokens)), at(100))


def test_noise_on_top_of_an_accepted_slowdown_does_not_fail():
    def jittery(us, accept=()):
        shares = (0.95, 1.05, 1.0, 0.97, 1.03)
        runs = tuple(run(1000 * us * share, origin="extra" if index else "main") for index, share in enumerate(shares))
        return at(us, accept, runs=runs)

    tokens = offered(jittery(100), jittery(200))
    noisy = judge(jittery(100), jittery(209, tokens))
    assert (noisy.verdict, noisy.fails) == ("inconclusive", False)
    assert judge(jittery(100), jittery(300, tokens)).fails


def test_the_advice_never_overwrites_a_release_with_other_code():
    old = at(80, environment=environment(commit="a" * 40, versions={"driver": "570"}))
    new = at(96, environment=environment(commit="b" * 40, versions={"driver": "580"}))
    pinned = failure_message(judge(old, new), old, "v1.4", only_compared=True)
    assert "--gpuperf-save" not in pinned
    assert "gpuperf refresh v1.4" in pinned
    assert "--gpuperf-save baseline" in failure_message(judge(old, new), old, "baseline")
