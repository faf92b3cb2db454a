import compileall
import os
from pathlib import Path

import pytest

import pytest_gpuperf
import standin
from projects import Finished, Project
from pytest_gpuperf import cli
from pytest_gpuperf.gate.fails import CI_VARIABLES


def pytest_configure(config):
    # The gate is stricter in CI and writes to GitHub's summary, so a test that wants either sets the variable itself.
    for name in list(os.environ):
        if name in ("CI", *CI_VARIABLES) or name.startswith("GITHUB_"):
            del os.environ[name]
    # pytester gives every test an empty home, where nvdisasm's listings of the same few kernels would be made again.
    os.environ["XDG_CACHE_HOME"] = str(config.rootpath / "build" / "cache")
    # The tests start hundreds of processes. Where Python may not cache bytecode, each would compile the package.
    if not hasattr(config, "workerinput"):
        for package in (pytest_gpuperf, standin):
            compileall.compile_dir(Path(package.__file__).parent, quiet=2)


@pytest.fixture
def project(pytester, tmp_path_factory):
    return Project(pytester, tmp_path_factory.mktemp("scratch"))


@pytest.fixture
def gpuperf(tmp_path, monkeypatch, capsys):
    """Runs the command in this process. `tmp_path` is the project's root and the starting folder."""
    (tmp_path / "pytest.ini").write_text("[pytest]\n")
    monkeypatch.chdir(tmp_path)

    def run(*args):
        try:
            status = cli.main(list(map(str, args)))
        except SystemExit as refusal:
            status = refusal.code
        return Finished(status, "".join(capsys.readouterr()))

    return run
