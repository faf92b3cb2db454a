"""`gpu_bench.binary`, from the test to the stored file and back."""

import re
import shutil
from pathlib import Path

import pytest
from msgspec.structs import replace

from cubins import cubin, fatbin
from factories import benchmark, fail_on
from pytest_gpuperf.gate.fails import check_run
from pytest_gpuperf.gate.gate import Gate
from pytest_gpuperf.kernels.code import binary
from pytest_gpuperf.records.benchmark import Method
from pytest_gpuperf.records.device import Target
from pytest_gpuperf.records.footprint import Code, Footprint
from pytest_gpuperf.records.result import Document
from pytest_gpuperf.store import format
from repositories import commit

KERNELS = "__global__ void scale%s(float* x) { x[0] *= %s; }\n__global__ void steady(int* x) { x[0] = 1; }"
FAST, SLOW = KERNELS % (8, "0.1f"), KERNELS % (9, "0.1")
TEST = "import pytest\n@pytest.mark.gpuperf(backend='compile')\ndef test_ops(gpu_bench): gpu_bench.binary('ops')"


def entry(architecture="sm_90", **digests):
    footprint = Footprint(binary=True, code={name: Code(digest=digest) for name, digest in digests.items()})
    return benchmark(
        footprint=footprint, processes=0, target=Target("compile", architecture), method=Method("none", "none")
    )


def stored(*entries):
    return format.encode(Document(kind="baseline", benchmarks=entries))


@pytest.mark.slow
def test_it_is_saved_gated_and_accepted_with_no_cupy(project):
    project.write("test_a.py", TEST)
    project.write("hidden/cupy.py", "raise ImportError('not installed')")
    env = {"PYTHONPATH": str(project.path / "hidden")}
    (project.path / "ops").write_bytes(fatbin(cubin(FAST)) + fatbin(cubin(FAST, "sm_80"), architecture=80))
    assert "Saved 2 benchmarks" in project.quick("--gpuperf-save=baseline", env=env).text

    (project.path / "ops").write_bytes(cubin(SLOW))
    failed = project.quick("--gpuperf", "--gpuperf-html=report.html", env=env)
    failed.assert_outcomes(failed=1)
    assert "scale9(float*): 1 fp64 multiplication" in failed.text
    assert "no longer has code for sm_80" in failed.text
    project.write(
        "test_a.py", TEST.replace("\ndef", "\n" + re.search(r"@pytest\S+accept=\S+", failed.text)[0] + "\ndef")
    )
    project.quick("--gpuperf", env=env).assert_outcomes(passed=1)


@pytest.mark.slow
def test_ab_takes_one_process_a_side_and_no_baseline(project):
    project.write("test_a.py", TEST)
    (project.path / "ops").write_bytes(cubin(FAST))
    commit(project.path)
    (project.path / "ops").write_bytes(cubin(SLOW))
    project.write("conftest.py", "open('starts', 'a').write('x')")
    done = project.gpuperf("ab", "HEAD")
    assert (done.status, "fp64 multiplication" in done.text) == (1, True)
    assert (project.path / "starts").read_text() == "x"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_the_example_in_cuda_cpp_is_saved(project):
    shutil.copytree(Path(__file__).parents[2] / "examples/binaries", project.path, dirs_exist_ok=True)
    assert "Saved 1 benchmark" in project.quick("test_cuda_cpp.py", "--gpuperf-save=baseline").text


def test_only_kernels_with_new_bytes_are_disassembled(monkeypatch):
    def read(source, known):
        with binary.opened(cubin(source), lambda doing, share: None) as file:
            return binary.machine_code(file, binary.by_architecture(file.kernels(()))["sm_90"], known)

    seen = []
    monkeypatch.setattr(binary.reader, "read_file", lambda path, names: seen.extend(names) or {})
    known = {name: replace(code, mix={"instruction": 1}) for name, code in read(FAST, ()).items()}
    seen.clear()
    assert read(SLOW, known.values())["steady(int*)"] == known["steady(int*)"]
    assert seen == ["_Z6scale9Pf"]


def test_a_changed_kernel_changes_one_line_of_the_file():
    before, after = (stored(entry(a="1", b=digest, c="3"), entry("sm_80", a="1")) for digest in "24")
    (line,) = set(after.splitlines()) - set(before.splitlines())
    assert line.startswith(b',["b",')
    assert format.parse(after).benchmarks == (entry("sm_80", a="1"), entry(a="1", b="4", c="3"))


def test_a_binary_with_no_kernel_in_common_fails():
    result = Gate([entry(relu="1")], fail_on()).judge(entry(softmax="2"))
    assert (result.verdict, result.fails) == ("incomparable", True)


def test_a_new_architecture_passes_only_beside_one_that_was_compared():
    old = [entry(a="1")]
    same, added = map(Gate(old, frozenset()).judge, (*old, entry("sm_120", a="2")))
    assert [len(list(check_run("main", old, results))) for results in ([same, added], [added])] == [0, 1]
