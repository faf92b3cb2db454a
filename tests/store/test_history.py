import subprocess

import pytest

from factories import A100, benchmark, environment
from pytest_gpuperf import GpuperfError
from pytest_gpuperf.store.storage import Storage


@pytest.fixture
def storage(tmp_path):
    return Storage(tmp_path / "perf")


@pytest.fixture
def repository(tmp_path):
    """main is m0, m1, m2; the checked-out branch leaves it at m1."""

    def git(*args):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.strip()

    def commit(name):
        git("commit", "--allow-empty", "-m", name)
        return git("rev-parse", "HEAD")

    git("init", "-b", "main")
    commits = {name: commit(name) for name in ("m0", "m1", "m2")}
    git("checkout", "-b", "topic", commits["m1"])
    return commits | {"topic": commit("topic")}


def entry(name, us, commit=None, day=1, dirty=False, **fields):
    measured = environment(measured_at=f"2025-01-{day:02}T00:00:00Z", commit=commit, dirty=dirty)
    return benchmark(name, us * 1000, processes=1, environment=measured, **fields)


def figures(entries):
    return [(each.id.partition("::")[2], round(each.median_s * 1e6)) for each in entries]


def test_saving_keeps_what_it_replaces_or_prunes(storage):
    storage.update("b", [entry("a", 10), entry("b", 20)])
    assert not (storage.folder / "history").exists()
    storage.update("b", [entry("a", 11, day=2)])
    storage.update("b", remove={entry("b", 20).key})

    assert figures(storage.require("b").benchmarks) == [("a", 11)]
    assert figures(storage.history("b")) == [("a", 10), ("b", 20), ("a", 11)]


def test_appending_leaves_the_baseline_and_a_repeat_adds_nothing(storage):
    storage.update("b", [entry("a", 10)])
    for _ in range(2):
        storage.append("b", [entry("a", 12, day=2), entry("broken", 1, day=2, test_failed=True)], partial=False)
    assert figures(storage.require("b").benchmarks) == [("a", 10)]
    assert figures(storage.history("b")) == [("a", 10), ("a", 12)]


def test_the_merge_base_is_not_the_tip_of_main(storage, repository, tmp_path):
    for day, name in enumerate(("m0", "m1", "m2"), 1):
        storage.append("b", [entry("a", 10 * day, repository[name], day)], partial=False)
    storage.update("b", [entry("a", 99, repository["m1"], day=9, dirty=True)])

    assert figures(storage.require("b@main...", tmp_path).benchmarks) == [("a", 20)]
    assert figures(storage.require("b@main", tmp_path).benchmarks) == [("a", 30)]
    assert figures(storage.require("b@HEAD~2", tmp_path).benchmarks) == [("a", 10)]


def test_a_revision_says_which_commit_it_used_and_what_it_passed_over(storage, repository, tmp_path):
    storage.update("b", [entry("a", 20, repository["m0"]), entry("b", 20, repository["m0"])])
    storage.update("b", [entry("a", 10, repository["m2"], day=2, dirty=True)])

    tip, base = (storage.resolve(reference, tmp_path) for reference in ("b@main", "b@main..."))
    assert tip.description == f"b@main (commit {repository['m0'][:10]}, 2 commits behind main)"
    assert f"1 benchmark, from commit {repository['m2'][:10]}. They were passed over" in tip.warnings[0]
    assert base.warnings == ()

    storage.update("b", [entry("a", 10, repository["m2"], day=3)])
    tip = storage.resolve("b@main", tmp_path)
    assert tip.description == f"b@main (commit {repository['m2'][:10]}; 1 benchmark from earlier commits)"
    assert tip.warnings == ()


def test_an_earlier_commit_fills_in_only_what_the_nearest_did_not_try(storage, repository, tmp_path):
    older = [entry(name, 10, repository["m0"]) for name in ("a", "deleted")]
    storage.append("b", [*older, entry("other_card", 10, repository["m0"], target=A100)], partial=False)
    storage.append("b", [entry("a", 20, repository["m1"], 2)], partial=False)
    storage.append("b", [entry("picked", 30, repository["m2"], 3)], partial=True)

    assert sorted(figures(storage.require("b@main", tmp_path).benchmarks)) == [
        ("a", 20),
        ("other_card", 10),
        ("picked", 30),
    ]


@pytest.mark.parametrize(
    ("reference", "phrase"),
    [("b@nope", "cannot find the revision"), ("b@--all", "cannot find the revision"), ("b@main~2", "has nothing from")],
)
def test_a_revision_with_nothing_recorded_is_an_error(storage, repository, tmp_path, reference, phrase):
    storage.append("b", [entry("a", 10, repository["m2"])], partial=False)
    with pytest.raises(GpuperfError, match=phrase):
        storage.require(reference, tmp_path)


@pytest.mark.slow
def test_a_pull_request_is_gated_against_its_merge_base(project):
    def git(*args):
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], check=True)

    def commit(ns):
        project.write("test_a.py", f"def test_a(gpu_bench): gpu_bench(lambda: {ns})")
        git("add", "test_a.py")
        git("commit", "-qm", str(ns))

    scripted = ("--gpuperf-backend=scripted", "--gpuperf-runs=1", "-p", "no:cacheprovider", "--assert=plain")
    git("init", "-qb", "main")
    for ns in (1000, 200_000):
        commit(ns)
        assert project.pytest("--gpuperf-append=main", *scripted).ret == 0
    git("checkout", "-qb", "topic", "main~1")
    commit(20_000)

    result = project.pytest("--gpuperf-compare=main@main...", *scripted)
    result.assert_outcomes(failed=1)
    assert "regressed: 1 us -> 20 us" in result.text
    project.write("test_a.py", "def test_a(gpu_bench): gpu_bench(lambda: 5)")
    assert "has uncommitted changes" in project.pytest("--gpuperf-append=main", *scripted).text


def test_a_revision_has_no_pruned_entries_and_a_tracked_storage_is_no_change(project):
    def save_and_commit(*tests):
        project.write("test_a.py", "\n".join(f"def test_{name}(gpu_bench): gpu_bench(lambda: 1000)" for name in tests))
        subprocess.run(
            ["git", "add", "test_a.py", "pytest.ini", *map(str, project.path.glob("perf/*.json"))], check=True
        )
        subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-qm."], check=True)
        for _ in range(2):
            assert project.save("--gpuperf-storage=perf", "--gpuperf-prune").ret == 0

    subprocess.run(["git", "init", "-q"], check=True)
    save_and_commit("kept", "deleted")
    save_and_commit("kept")

    assert not project.stored("perf/baseline.json")["test_a.py::test_kept"]["environment"].get("dirty")
    assert figures(Storage(project.path / "perf").require("baseline@HEAD").benchmarks) == [("test_kept", 1)]
