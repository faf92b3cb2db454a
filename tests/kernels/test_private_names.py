"""CuPy and Triton may rename what the plugin hooks into."""

import sys
from types import SimpleNamespace

import pytest

from pytest_gpuperf.kernels import frameworks
from pytest_gpuperf.kernels.frameworks import steps, triton

# Runs before the plugin's hook, and edits CuPy's compiler as it is read.
RENAME = """
    import os
    from importlib.machinery import SourceFileLoader

    def get_code(self, name, original=SourceFileLoader.get_code):
        if name != "cupy.cuda.compiler":
            return original(self, name)
        return compile(self.get_source(name).replace(os.environ["OLD"], os.environ["NEW"]), self.path, "exec")

    def exec_module(self, module, original=SourceFileLoader.exec_module):
        original(self, module)
        if module.__name__ == "cupy.cuda":  # a compiled part of CuPy 14.2 goes on to import the old name
            vars(module.compiler).setdefault(os.environ["OLD"], vars(module.compiler).get(os.environ["NEW"]))

    SourceFileLoader.get_code, SourceFileLoader.exec_module = get_code, exec_module
"""
HEADER = """
    import os, cupy

    def test_a(gpu_bench):
        code = '#include "size.h"\\nextern "C" __global__ void k() { __shared__ volatile int s[N]; s[0] = 1; }'
        kernel = cupy.RawKernel(code, "k", options=(f"-I{os.getcwd()}",))
        gpu_bench.kernel(kernel, 1, 1)
        assert kernel.shared_size_bytes == 4 * int(os.environ["N"])
        assert not os.listdir("cache")
"""
SPILLS = """
    import cupy

    def test_a(gpu_bench):
        code = 'extern "C" __global__ void k(int n) { volatile int a[64]; a[n] = a[0]; }'
        kernel = cupy.RawKernel(code, "k")
        kernel.compile()
        SABOTAGE
        assert gpu_bench.kernel(kernel, 1, 1, (1,)).footprint.resources.spill_store_bytes is None
"""
MEASURE = ("--gpuperf", "--gpuperf-max-time=1ms")


@pytest.mark.parametrize(
    ("old", "new"),
    [("_compile_with_cache_cuda", "_compile_cached"), ("options", "flags")],
    ids=["function", "parameter"],
)
def test_without_its_hook_cupy_imports_and_loads_no_stale_kernel(project, old, new):
    project.write("rename.py", RENAME)
    project.write("test_a.py", HEADER)
    project.use_standin()
    (project.path / "cache").mkdir()
    for size in ("256", "512"):
        project.write("size.h", f"#define N {size}")
        variables = {"OLD": old, "NEW": new, "N": size, "CUPY_CACHE_DIR": str(project.path / "cache")}
        result = project.pytest("-p", "rename", "-W", "error::RuntimeWarning", *MEASURE, env=variables)
        result.assert_outcomes(passed=1)
        assert result.text.count("does not know this version of CuPy, so its disk cache") == 1


@pytest.mark.parametrize(
    "sabotage",
    [
        "del cupy._core.core.assemble_cupy_compiler_options",
        'kernel = type("Newer", (cupy.RawKernel,), {"__getstate__": lambda self: {}})(code, "k")',
    ],
    ids=["options", "settings"],
)
def test_a_kernel_that_cannot_be_compiled_as_cupy_would_is_still_measured(project, sabotage):
    project.write("test_a.py", SPILLS.replace("SABOTAGE", sabotage))
    project.use_standin(code=True)
    result = project.pytest(*MEASURE)
    result.assert_outcomes(passed=1)
    assert result.text.count("spills and source lines are unknown") == 1


@pytest.fixture
def fake(monkeypatch):
    """What the plugin uses of Triton 3.6."""

    class CompiledKernel:
        name, n_regs, n_spills = "add", 32, 0
        metadata = SimpleNamespace(num_warps=4, num_stages=3, shared=0, target=SimpleNamespace(warp_size=32))

        def _init_handles(self):
            pass

        asm, src = {}, None

        def launch_metadata(self, grid, stream):
            pass

    class Autotuner:
        arg_names, keys, fn, base_fn = (), (), None, abs
        configs = tuple(SimpleNamespace(all_kwargs=dict, kwargs={}) for _ in range(2))
        cache, nargs = {(): configs[0]}, None

        def prune_configs(self, kwargs):
            return self.configs

        def run(self):
            return getattr(self, "cache", {(): None})[()]

    def launch():
        if hasattr(Autotuner, "run"):
            Autotuner().run()
        if hasattr(CompiledKernel, "launch_metadata"):
            CompiledKernel().launch_metadata((1,), 0)

    module = SimpleNamespace(CompiledKernel=CompiledKernel, Autotuner=Autotuner)
    for name in ("triton", "triton.compiler.compiler", "triton.runtime.autotuner"):
        monkeypatch.setitem(sys.modules, name, module)
    frameworks.warn_of_change.cache_clear()
    return SimpleNamespace(module=module, kernel=CompiledKernel, tuner=Autotuner, launch=launch)


@pytest.mark.parametrize(
    ("owner", "name", "lost"),
    [
        ("module", "CompiledKernel", "spills"),
        ("kernel", "launch_metadata", "spills"),
        ("kernel", "_init_handles", "spills"),
        ("kernel", "n_spills", "spills"),
        ("module", "Autotuner", "choices"),
        ("tuner", "run", "choices"),
        ("tuner", "cache", "choices"),
        ("tuner", "prune_configs", "choices"),
        ("tuner", "base_fn", "choices"),
    ],
)
def test_a_name_that_triton_drops_costs_one_fact_and_one_warning(fake, owner, name, lost):
    def known():
        with triton.watching(steps.Log()) as launches:
            fake.launch()
        return {"spills": len(launches), "choices": len(triton.choices(fake.launch))}

    assert known() == {"spills": 1, "choices": 1}
    delattr(getattr(fake, owner), name)
    with pytest.warns(RuntimeWarning, match=f"version of Triton, .*{lost}") as warned:
        assert known() == known() == {"spills": 1, "choices": 1} | {lost: 0}
    assert len(warned) == 1


def test_an_error_of_the_user_s_kernel_is_not_taken_for_a_rename(fake):
    fake.tuner.run = lambda self: self.misspelt
    with pytest.raises(AttributeError, match="misspelt"):
        triton.choices(fake.launch)
