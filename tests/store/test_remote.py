import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import fsspec
import pytest

from factories import benchmark
from pytest_gpuperf import GpuperfError
from pytest_gpuperf.store import filesystems
from pytest_gpuperf.store.storage import Storage, open_storage
from s3_server import Server, environment


def opened(url):
    return open_storage(url, Path("base"), Path("default"))


def names(storage):
    return sorted(entry.id.partition("::")[2] for entry in storage.require("b").benchmarks)


def test_a_file_url_is_a_folder(tmp_path):
    opened((tmp_path / "a b").as_uri()).update("b", [benchmark("a")])
    assert (tmp_path / "a b" / "b.json").exists()
    assert opened(f"file://localhost{tmp_path}").folder == tmp_path


def test_an_abandoned_lock_is_taken_over(tmp_path, monkeypatch):
    url = f"memory://{tmp_path.name}"
    with fsspec.open(f"{url}/.b.lock", "wb") as lock:
        lock.write(b"a writer that was killed")
    monkeypatch.setattr(filesystems, "ABANDONED_S", 0.05)
    Storage(tmp_path, url).update("b", [benchmark("a")])
    assert names(Storage(tmp_path, url)) == ["a"]


@pytest.mark.parametrize(("url", "phrase"), [("s3:/bucket/x", "lacks a slash"), ("memory://x", "is gone when")])
def test_a_storage_that_would_lose_the_save_is_refused(url, phrase):
    with pytest.raises(GpuperfError, match=phrase):
        opened(url)


class LimitedToAPrefix(BaseHTTPRequestHandler):
    """An empty bucket called perf, which refuses any request that is not for the prefix team."""

    def do_GET(self):
        self.send_response(403 if self.path.startswith("/perf") and "team" not in self.path else 404)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_HEAD(self):
        self.do_GET()


def test_keys_that_are_limited_to_a_prefix_are_not_told_that_the_bucket_is_missing(monkeypatch):
    pytest.importorskip("s3fs")
    with HTTPServer(("127.0.0.1", 0), LimitedToAPrefix) as server:
        for name, value in environment(f"http://127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            assert opened("s3://perf/team").load("b") is None
            with pytest.raises(GpuperfError, match=r"cannot read s3://perf/other/b\.json: Forbidden"):
                opened("s3://perf/other").load("b")
            with pytest.raises(GpuperfError, match="there is no bucket called typo"):
                opened("s3://typo/team").load("b")
        finally:
            server.shutdown()


def test_an_unknown_protocol_is_named_without_its_password():
    with pytest.raises(GpuperfError, match=r"cannot read nope://host/x/b\.json") as error:
        opened("nope://me:hunter2@host/x").load("b")
    assert "hunter2" not in str(error.value)


@pytest.mark.slow
def test_s3(project, tmp_path, monkeypatch):
    """One test, since the server takes seconds to start and is killed at the end."""
    pytest.importorskip("s3fs")
    if not (weed := shutil.which("weed")):
        pytest.skip("SeaweedFS's weed is not on PATH")
    server = Server(weed, tmp_path)
    try:
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        system = server.make_bucket("perf")

        assert opened("s3://perf/team").load("b") is None
        with pytest.raises(GpuperfError, match="there is no bucket called typo"):
            opened("s3://typo/team").load("b")

        start = threading.Barrier(2)

        def writer(side):
            start.wait()
            for index in range(6):
                opened("s3://perf/team").update("b", [benchmark(f"{side}{index}", processes=1)])

        with ThreadPoolExecutor() as pool:
            list(pool.map(writer, "xy"))
        assert names(opened("s3://perf/team")) == [f"{side}{index}" for side in "xy" for index in range(6)]

        project.write("test_a.py", "import os\ndef test_a(gpu_bench): gpu_bench(lambda: int(os.environ['NS']))")

        def run(mode, ns, **more):
            options = ("--gpuperf-backend=scripted", "--gpuperf-runs=1", "--gpuperf-storage=s3://perf/team")
            return project.pytest(mode, *options, env=server.environment | {"NS": str(ns)} | more)

        for ns in (1100, 1000):
            assert run("--gpuperf-save=baseline", ns).ret == 0
        assert len(opened("s3://perf/team").history("baseline")) == 2
        assert opened("s3://perf/team").names() == ["b", "baseline"]
        assert system.find("perf/team", maxdepth=1) == ["perf/team/b.json", "perf/team/baseline.json"]
        run("--gpuperf", 2000).assert_outcomes(failed=1)
        denied = run("--gpuperf", 1000, AWS_SECRET_ACCESS_KEY="wrong")
        assert denied.ret == pytest.ExitCode.USAGE_ERROR
        assert "cannot read s3://perf/team/baseline.json" in denied.text
    finally:
        server.stop()

    gone = run("--gpuperf", 1000)
    assert gone.ret == pytest.ExitCode.USAGE_ERROR
    assert "cannot read s3://perf/team/baseline.json" in gone.text
    assert "no baseline" not in gone.text
