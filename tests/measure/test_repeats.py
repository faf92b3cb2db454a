"""Every run of a benchmark follows the same tests, and a child leaves its parent's fixtures alone."""

import pytest

from pytest_gpuperf.bench.shares import shares

LEAKING = """
    import os
    strict = False
    def test_harmless(): pass
    def test_correctness():
        global strict; strict = True
    def test_gemm(gpu_bench): gpu_bench(lambda: 100_000 * (float(os.environ["FACTOR"]) if strict else 1))
    def test_last(): open("last", "a").write(".")
"""


@pytest.mark.slow
def test_a_setting_that_an_ordinary_test_leaves_is_in_every_run_and_is_named(project):
    project.write("test_a.py", LEAKING)
    project.save("--gpuperf-runs=2", env={"FACTOR": "0.8"})
    runs = project.stored()["test_a.py::test_gemm"]["runs"]
    assert [run["summary"]["median_s"] for run in runs] == pytest.approx([80e-6, 80e-6], rel=0.01)
    assert (project.path / "last").read_text() == "."

    slower = project.gate(env={"FACTOR": "3"})
    slower.assert_outcomes(passed=3, failed=1)
    assert "slow only after test_a.py::test_correctness has run: alone it takes 100 us" in slower.text


def test_a_verdict_after_fewer_tests_than_the_baseline_had_says_so(project):
    project.write("test_a.py", LEAKING)
    project.save(env={"FACTOR": "2"})
    assert "the last being test_a.py::test_correctness, and this run after 0" in project.gate("-k", "gemm").text


def test_a_child_tears_down_nothing_that_its_parent_still_uses(project):
    project.write(
        "conftest.py",
        """
        import pathlib, pytest, tempfile

        @pytest.fixture(scope="session")
        def weights():
            (path := pathlib.Path("weights")).touch()
            try:
                with tempfile.TemporaryDirectory(prefix="own-", dir="."):
                    yield path
            finally:
                path.unlink()

        def pytest_sessionstart(): pathlib.Path("session").touch()
        def pytest_sessionfinish(): pathlib.Path("session").unlink()
        """,
    )
    project.write(
        "test_a.py",
        """
        import os
        def test_a(gpu_bench, weights): gpu_bench(lambda: int(os.environ["NS"]))
        def test_b(weights): assert weights.exists() and os.path.exists("session")
        """,
    )
    project.save(env={"NS": "1000"})
    result = project.gate(env={"NS": "3000"})
    result.assert_outcomes(passed=1, failed=1)
    assert "confirmation in a fresh process" in result.text
    assert not list(project.path.glob("own-*"))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("load", [0, 1, 0, 1]), ("loadfile", [0, 0, 0, 1]), ("loadscope", [0, 1, 1, 0]), ("loadgroup", [0, 1, 0, 0])],
)
def test_shares_keep_together_what_xdist_would(mode, expected):
    assert shares(["a.py::t@g", "a.py::C::t[x@y]", "a.py::C::u", "b.py::t@g"], 2, mode) == expected
