import json
import struct

import pytest

from cubins import archive, cubin, fatbin, library
from pytest_gpuperf.kernels.code import binary, tools
from workflow_runner import zipped

SCALE = "__global__ void scale(%s* x) { x[threadIdx.x] *= %s; }\n"
FAST, SLOW = SCALE % ("float", "0.1f"), SCALE % ("float", "0.1")
A, B = (f'extern "C" __global__ void {name}(int* x) {{ x[0] = 1; }}\n' for name in "ab")


@pytest.fixture
def code(gpuperf, tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_gpuperf.report.progress._LOG_INTERVAL_S", 600)  # a busy machine would print progress

    def run(*contents, options=()):
        for index, content in enumerate(contents):
            (tmp_path / f"file {index}").write_bytes(content)
        return gpuperf("code", *(f"file {index}" for index in range(len(contents))), *options)

    return run


def rows(done, *keys):
    return [tuple(row.get(key) for key in keys) for row in json.loads(done.output)]


@pytest.mark.parametrize(
    "pack",
    [
        lambda a, b: fatbin(a, b),
        lambda a, b: library(fatbin(a) + bytes(8) + fatbin(b)),
        lambda a, b: library(fatbin(a) + fatbin(b), b"__nv_relfatbin"),
        lambda a, b: archive(b"an index", library(fatbin(a)), library(b"", b".text"), b),
        lambda a, b: zipped({"ops/a.so": library(fatbin(a)), "ops/__init__.py": "", "b.cubin": b, "c": "text"}),
    ],
)
@pytest.mark.parametrize("batch_bytes", [1, binary.BATCH_BYTES])
def test_every_kernel_is_listed_though_cubins_share_a_name(code, pack, batch_bytes, monkeypatch):
    monkeypatch.setattr(binary, "BATCH_BYTES", batch_bytes)
    done = code(pack(cubin(FAST + A), cubin(FAST + B)), options=["--json"])
    assert sorted(rows(done, "name", "architecture", "status")) == [
        (name, "sm_90", None) for name in ("_Z5scalePf", "_Z5scalePf", "a", "b")
    ]


def test_a_listing_can_be_narrowed(code):
    both = fatbin(cubin(FAST + A, "sm_80"), architecture=80) + fatbin(cubin(FAST + A))
    done = code(both, options=["--arch", "8.0", "--kernel", "scale(float"])
    assert done.output.splitlines()[1].endswith("  scale(float*)")
    assert (done.status, done.output.splitlines()[2:]) == (0, ["1 kernel: 1 for sm_80"])


def test_namesakes_that_swap_their_code_do_not_hide_the_slower_one(code):
    old = library(fatbin(cubin(FAST + A)) + fatbin(cubin(SLOW + B)))
    done = code(old, library(fatbin(cubin(FAST + B)) + fatbin(cubin(SLOW + A))))
    assert done.status == 1
    assert "Harmful: scale(float*) sm_90: 1 fp64 multiplication and 2 conversions are new; a literal" in done.text
    assert done.text.endswith("2 same, 2 changed, 0 new, 0 gone; 1 harmful")


def test_nothing_is_disassembled_where_nothing_differs(code, monkeypatch):
    monkeypatch.setattr(binary, "_disassembled", None)
    done = code(fatbin(cubin(SLOW), cubin(FAST), cubin(A)), fatbin(cubin(FAST), cubin(SLOW)), options=["--json"])
    assert done.status == 0
    assert rows(done, "name", "status") == [*[("_Z5scalePf", "same")] * 2, ("a", "gone")]


def test_another_template_argument_does_not_hide_a_change(code):
    tile = "template <int N> __global__ void tile(float* x) { x[N] *= %s; }\ntemplate __global__ void tile<%d>(float*);"
    done = code(cubin(tile % ("0.1f", 128)), cubin(tile % ("0.1", 256)), options=["--json"])
    assert (done.status, rows(done, "status", "harmful")) == (1, [("changed", True)])


def test_files_for_different_architectures_do_not_pass(code):
    done = code(cubin(FAST), fatbin(cubin(FAST, "sm_80"), architecture=80))
    assert (done.status, "nothing was compared" in done.text) == (1, True)


def test_files_with_no_kernel_in_common_do_not_pass(code):
    done = code(cubin(FAST), cubin(A))
    assert (done.status, "nothing was compared" in done.text) == (1, True)


def test_a_folder_is_read_whole_and_a_linked_file_once(gpuperf, tmp_path):
    (tmp_path / "cache/deep").mkdir(parents=True)
    (tmp_path / "cache/deep/a.so.1").write_bytes(library(fatbin(cubin(A))))
    (tmp_path / "cache/a.so").symlink_to("deep/a.so.1")
    (tmp_path / "cache/broken").symlink_to("broken")
    (tmp_path / "cache/cupy.cubin").write_bytes(b"0" * 40 + cubin(B))
    assert rows(gpuperf("code", "cache", "--json"), "name") == [("a",), ("b",)]
    (tmp_path / "cache/deep/b.so").write_bytes(library(fatbin(cubin(B)))[:-8])
    assert "cache/deep/b.so is cut short" in gpuperf("code", "cache").text


def test_an_architecture_that_the_tools_have_dropped_spoils_no_other(code):
    image = cubin(FAST)
    kepler = image[:7] + bytes([0x33, 7]) + image[9:48] + struct.pack("<I", 35 << 16 | 0x500 | 35) + image[52:]
    old, new = fatbin(kepler, architecture=35), fatbin(image)
    both = new[:8] + struct.pack("<Q", len(old) + len(new) - 32) + old[16:] + new[16:]
    done = code(both)
    assert (done.status, "for sm_35 was left out" in done.text, "1 for sm_90" in done.text) == (0, True, True)
    assert "sm_35" not in code(both, options=["--arch=90"]).text
    assert "is cut short" in code(fatbin(image, image[:1000])).text


def test_other_parameters_do_not_hide_a_change(code):
    done = code(cubin(FAST), cubin(SCALE % ("double", "0.1")), options=["--json"])
    assert done.status == 1
    assert rows(done, "status", "harmful", "previous_name") == [("changed", True, "_Z5scalePf")]


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"int main() {}", "is not a shared library"),
        (lambda: b"PK\3\4", "is cut short"),
        (lambda: zipped({"a": ""}).replace(b"PK\1\2\24\3\24", b"PK\1\2\24\3\377"), "is cut short or damaged"),
        (lambda: zipped({"ops.py": "pass"}), "has no device code"),
        (lambda: library(b"", b".text"), "has no device code"),
        (lambda: b"//\n.version 8.0\n.target sm_90\n", "has only PTX"),
        (lambda: library(fatbin(b".version 8.0\n.target sm_90\n", kind=1)), "has only PTX"),
        (lambda: cubin("__device__ int x;"), "has no kernels"),
        (lambda: cubin(FAST)[:1000], "is cut short"),
        (lambda: cubin(FAST)[:-1], "is cut short"),
        (lambda: fatbin(cubin(FAST))[:-8], "is cut short"),
        (lambda: fatbin(cubin(FAST)[:1000]), "is cut short"),
        (lambda: library(fatbin(cubin(FAST)))[:-8], "is cut short"),
        (lambda: archive(library(fatbin(cubin(FAST))))[:-8], "is cut short"),
    ],
)
def test_a_file_with_nothing_to_read_says_why(code, content, phrase):
    cubin(FAST)
    done = code(content())
    assert (done.status, done.text.startswith("gpuperf code: file 0 "), phrase in done.text) == (2, True, True)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        (["--arch=sm_80"], "no machine code for that architecture; it has sm_90"),
        (["--arch=hopper"], "'hopper' is not an architecture"),
        (["--kernel=gemm"], "no kernel has 'gemm' in its name"),
        (["absent"], "cannot read absent: No such file"),
    ],
)
def test_bad_usage(code, options, phrase):
    done = code(cubin(FAST), options=options)
    assert (done.status, phrase in done.text) == (2, True)


def test_without_the_extra_it_says_what_to_install(code, monkeypatch):
    monkeypatch.setattr(tools, "find", lambda tool: None)
    assert "pip install 'pytest-gpuperf[code]'" in code(b"").text
