import os

import pytest

FIGURES = pytest.StashKey[list[str]]()


def why_not():
    if "PYTEST_XDIST_WORKER" in os.environ:
        return "these tests need the GPU to themselves: run make card"
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        return f"these tests need a GPU, and CuPy finds none ({error})"
    return None


@pytest.fixture(scope="session", autouse=True)
def require_card():
    if reason := why_not():
        if os.environ.get("GPUPERF_REQUIRE_CARD"):
            pytest.exit(reason, returncode=1)
        pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("GPUPERF_REQUIRE_CARD"):
        report.outcome, report.longrepr = "failed", f"on a card, a skip is a failure. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session")
def cupy(require_card):
    import cupy

    return cupy


@pytest.fixture
def project(project):
    """A project whose processes see the same GPU as this one."""
    project.machine = {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "PYTHONPATH") if name in os.environ}
    return project


@pytest.fixture
def report(request):
    """Adds a line to the figures at the end of the run."""
    return request.config.stash.setdefault(FIGURES, []).append


def pytest_terminal_summary(terminalreporter, config):
    if figures := config.stash.get(FIGURES, None):
        from cupy.cuda import runtime

        card = runtime.getDeviceProperties(0)["name"].decode()
        terminalreporter.section("stand-in: not a GPU's figures" if "STANDIN_CONFIG" in os.environ else card)
        terminalreporter.write_line("\n".join(figures))
