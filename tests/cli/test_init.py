import json
import shutil
from importlib import metadata

import pytest

from pytest_gpuperf.store.project import find_project
from repositories import git, snapshot

WORKFLOW = ".github/workflows/gpuperf.yml"


@pytest.fixture
def init(gpuperf, tmp_path, monkeypatch):
    git(tmp_path, "init", "--quiet")

    def run(*args, origin=None):
        monkeypatch.setattr(metadata.PathDistribution, "read_text", lambda _, name: origin and json.dumps(origin))
        return gpuperf("init", *args)

    return run


def test_it_writes_a_benchmark_that_runs_and_overwrites_nothing(project, init, tmp_path):
    (tmp_path / "pytest.ini").unlink()
    assert init("--source=.").output.count("Wrote") == 4
    project.quick(tmp_path, "--gpuperf-backend=host", "--strict-config").assert_outcomes(passed=2)
    for path in (WORKFLOW, "pytest.ini", "benchmarks/test_gpuperf.py"):
        (tmp_path / path).write_text("# mine")
    before = snapshot(tmp_path)
    assert init("--source=.").output.count("Kept") == 3
    assert snapshot(tmp_path) == before


def test_it_installs_from_where_this_copy_came_and_installs_the_project(init, tmp_path):
    (tmp_path / "pytest.ini").unlink()
    (tmp_path / "pyproject.toml").write_text("[project]\n[tool.pytest.ini_options]\naddopts = '-q'")
    origin = {"url": "https://git.invalid/p.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
    assert "Warning" not in init("--cuda=12", "--runner=h100", "--folder=perf", origin=origin).output
    text = (tmp_path / WORKFLOW).read_text()
    assert "pip install 'pytest-gpuperf[cuda12,code] @ git+https://git.invalid/p.git@abc' -e .\n" in text
    assert ("-- perf\n" in text, 'runs-on: ["h100"]' in text) == (True, True)
    assert not (tmp_path / "pytest.ini").exists()


@pytest.mark.parametrize("inside", [True, False])
def test_a_path_outside_the_repository_gets_a_warning(init, tmp_path, inside):
    (tmp_path / "vendor").mkdir()
    folder = tmp_path / "vendor" if inside else tmp_path.parent
    assert ("only this machine" in init(origin={"url": folder.as_uri()}).text) != inside
    assert f"'{'./vendor' if inside else folder}[cuda13,code]'\n" in (tmp_path / WORKFLOW).read_text()


@pytest.mark.parametrize(
    ("args", "phrase"),
    [
        ("", "Give a URL or a path with --source"),
        ("--source=pytest-gpuperf", "does not exist"),
        ("--source=git+https://me:dummy@git.invalid/p", "holds a password"),
        ("--source=git+https://dummy@git.invalid/p", "or a token"),
        ("--source=git+ssh://me:dummy@git.invalid/p", "holds a password"),
        ("--source=https://files.invalid/p.whl?sig=dummy", "or a token"),
        ("--source=. --folder=..", "outside the repository"),
        ("--source=. --runner=,", "at least one label"),
    ],
)
def test_bad_usage_writes_nothing(init, tmp_path, args, phrase):
    result = init(*args.split())
    assert (result.status, phrase in result.text, (tmp_path / ".github").exists()) == (2, True, False)


@pytest.mark.parametrize("start", ["ssh://git", "https://${TOKEN}", "https://me:${TOKEN}"])
def test_a_user_that_is_no_secret_is_kept(init, tmp_path, start):
    assert init(f"--source=git+{start}@git.invalid/p@abc").status == 0
    assert f"git+{start}@git.invalid/p@abc" in (tmp_path / WORKFLOW).read_text()


@pytest.mark.parametrize(
    ("source", "flags", "installed", "written"),
    [
        ("import torch\n@triton.jit", "--no-gpu", "[code]' torch triton\n", "@triton.jit"),
        ("import cupy", "--no-gpu", "[cuda13,code]'\n", "RawKernel"),
        ("import torch\n__global__ void", "--no-gpu", "[code]' 'cuda-toolkit[nvcc]", "NVCC"),
        ("import torch\n__global__ void", "", "[cuda13,code]' torch\n", "torch.softmax"),
        ("@cuda.jit", "--no-gpu", "[code]' 'numba-cuda[cu13]'", "compile_ptx"),
        ("@cuda.jit", "", "[cuda13,code]' 'numba-cuda[cu13]'", "to_device"),
        ("@wp.kernel", "--no-gpu", "[code]' warp-lang\n", "compile_aot_module"),
        ("@cute.kernel", "--no-gpu", "[code]' nvidia-cutlass-dsl\n", "cute.compile"),
        ("import jax", "", "[cuda13,code]' 'jax[cuda13]'\n", "jax.jit"),
    ],
)
def test_the_first_benchmark_and_the_extras_follow_the_project(init, tmp_path, source, flags, installed, written):
    (tmp_path / "ops.py").write_text(source)
    assert init("--source=.", "--cuda=13", *flags.split()).status == 0
    assert installed in (tmp_path / WORKFLOW).read_text()
    compile(first := (tmp_path / "benchmarks/test_gpuperf.py").read_text(), "first", "exec")
    assert written in first


@pytest.mark.slow
@pytest.mark.parametrize("source", ["import cupy", "@triton.jit", "__global__"])
def test_the_first_benchmark_is_checked_with_no_gpu(project, init, tmp_path, source):
    if "triton" in source:
        pytest.importorskip("triton")
    elif source == "__global__" and not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    (tmp_path / "ops.py").write_text(source)
    init("--source=.", "--no-gpu")
    assert "Saved 1 benchmark" in project.pytest(tmp_path, "--gpuperf-backend=compile", "--gpuperf-save=first").text


def test_with_no_gpu_it_needs_kernels(init, tmp_path):
    (tmp_path / "model.py").write_text("import torch")
    result = init("--source=.", "--no-gpu")
    assert (result.status, "own kernels" in result.text, (tmp_path / ".github").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pytest.ini", "[pytest]"),
        ("setup.cfg", "[tool:pytest]\r\naddopts = -q\r\n[other]\r\n"),
        ("pyproject.toml", "[tool.pytest.ini_options]  # ours\naddopts = '-q'\n"),
        ("pyproject.toml", "[tool.pytest]\naddopts = ['-q']\n"),
        ("pyproject.toml", "[project]\n"),
    ],
)
def test_existing_benchmarks_are_adopted_once(init, tmp_path, name, text):
    (tmp_path / "pytest.ini").unlink()
    files = {
        name: text,
        "tests/perf/test_a.py": "def test_a(\n    x, benchmark): pass",
        "tests/perf/deep/test_b.py": "import triton\ndef test_b(): triton.testing.do_bench(f)",
        "scripts/plot.py": "@triton.testing.perf_report(cases)",
        "ops/tuner.py": "import triton\ndef tune(): triton.testing.do_bench(f)",
    }
    for path, content in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content.encode())
    before = find_project(tmp_path).settings
    assert ["Added" in init("--source=.").text for _ in range(2)] == [True, False]
    assert find_project(tmp_path).settings == {**before, "gpuperf_adopt": "benchmark,do_bench"}
    assert "-- scripts tests/perf\n" in (tmp_path / WORKFLOW).read_text()
    assert not (tmp_path / "benchmarks").exists()


def test_it_needs_a_repository(gpuperf):
    assert "inside a git repository" in gpuperf("init").text
