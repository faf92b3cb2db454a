"""No output of a run holds a credential."""

import re

import pytest

CONFTEST = """
import os

def pytest_gpuperf_metadata():
    return {"index": f"https://{os.environ['DUMMY']}@a.invalid/simple", "ci_token": os.environ["DUMMY"]}
"""
HEAD = """
import os, pytest

DUMMY = os.environ["DUMMY"]
URL, SIGNED = f"https://ci:{DUMMY}@a.invalid/w", f"https://a.invalid/w?Expires={DUMMY[-1]}&Signature={DUMMY}"
NS = int(os.environ["NS"])
"""
FACTS = """
@pytest.mark.gpuperf(relative_to={"size": 1})
@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(("url", "hf_token", "config"), [(URL, DUMMY, {"password": DUMMY, "source": SIGNED})])
def test_a(gpu_bench, url, hf_token, config, size):
    gpu_bench.extra_info.update(source=url, api_key=DUMMY, nested=[{"secret": DUMMY}], num_tokens=4096)
    gpu_bench.options(name=URL, group=SIGNED)(lambda: NS)
"""
MESSAGES = """
@pytest.mark.gpuperf(relative_to={"end": "skip"})
@pytest.mark.parametrize("end", ["skip", "fail"])
@pytest.mark.parametrize("hf_token", [DUMMY])
def test_a(gpu_bench, hf_token, end):
    if NS > 100_000:
        getattr(pytest, end)(f"{hf_token} does not open {URL} or {SIGNED}")
    gpu_bench(lambda: NS)

def test_b(gpu_bench):
    gpu_bench(lambda: NS)
"""
OUTPUTS = {"json": "r.json", "csv": "r.csv", "markdown": "r.md", "html": "r.html", "trace": "trace.json"}
OUTPUTS |= {"action-json": "action.json"}


@pytest.mark.parametrize(
    "tests",
    [
        pytest.param(FACTS, id="facts"),
        pytest.param(MESSAGES, id="messages"),
    ],
)
def test_no_output_holds_a_credential_and_a_rotated_one_is_still_compared(project, tests):
    project.write("conftest.py", CONFTEST)
    project.write("test_a.py", HEAD + tests)
    saves = [project.save(env={"DUMMY": f"dummySECRET-{ns}", "NS": ns}) for ns in ("99000", "100000")]
    assert [saved.ret for saved in saves] == [0, 0]
    options = [f"--gpuperf-{kind}={name}" for kind, name in OUTPUTS.items()]
    options += ["--gpuperf-annotations=always", "--junitxml=junit.xml", "-ojunit_family=xunit1", "-v", "-rN"]
    gated = project.gate(*options, env={"DUMMY": "dummySECRET-2", "NS": "200000"})
    assert "::error" in gated.text
    assert "regressed" in gated.text
    assert not re.search(r"\b(new|incomparable|renamed)\b", gated.text.partition("= gpuperf =")[2], re.IGNORECASE)

    stored = list((project.path / ".gpuperf").rglob("*.json"))
    assert any("history" in path.parts for path in stored)
    texts = {path.name: path.read_text() for path in (*stored, *(project.path / name for name in OUTPUTS.values()))}
    texts["properties"] = "".join(re.findall("<property .*?>", (project.path / "junit.xml").read_text()))
    texts["terminal"] = "".join(run.text.partition("= gpuperf =")[2] for run in (*saves, gated))
    texts["log"] = "".join(line for line in gated.outlines if line.startswith(("gpuperf", "regressed")))
    assert all(texts.values())
    assert [name for name, text in texts.items() if "SECRET" in text] == []
