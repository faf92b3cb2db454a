"""What counts as a credential, and what an entry from before they were hidden becomes."""

import hashlib
from types import SimpleNamespace

import pytest

from factories import benchmark, environment, write
from pytest_gpuperf.backends import Call
from pytest_gpuperf.bench import ids
from pytest_gpuperf.gate.comparability import mismatches
from pytest_gpuperf.records.benchmark import Workload
from pytest_gpuperf.records.credentials import cleaned, without_credentials
from pytest_gpuperf.store import format

LONG = "dummySECRET" + "-0123456789" * 8


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ci:dummy@a.invalid/w", "https://***@a.invalid/w"),
        ("git+https://dummy@a.invalid/p.git@abc", "git+https://***@a.invalid/p.git@abc"),
        ("http:/ci:dum@my@a.invalid/b", "http:/***@a.invalid/b"),
        ("s3://id:du/m+my@bucket/b", "s3://***@bucket/b"),
        ("no 'https://a.invalid/w?se=2030&sig=du%2Fmmy&sp=r': 403", "no 'https://a.invalid/w?***': 403"),
        ("https://a.invalid/w?X-Amz-Date=1&X-Amz-Signature=dummy", "https://a.invalid/w?***"),
        ("Config(api_key='dum my', n=1)", "Config(api_key='***', n=1)"),
        ("{'hfToken': 'dummy12345', 'n': 'x'}", "{'hfToken': '***', 'n': 'x'}"),
        ("(('password', 'dummy'), ('n', 1))", "(('password', '***'), ('n', 1))"),
        ("run --env=AWS_SECRET_ACCESS_KEY=dummy -v", "run --env=AWS_SECRET_ACCESS_KEY=*** -v"),
        ("Authorization: Bearer dummy.1", "Authorization: Bearer ***"),
    ],
)
def test_a_credential_is_hidden(text, expected):
    assert without_credentials(text) == without_credentials(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "test_a[num_tokens=4096-key=q-token=the]",
        "(('eos_token', '<|endoftext|>'), ('tokenizer', 'sentencepiece'), ('secret', None))",
        "('per_token', 'per_channel')",
        "https://a.invalid:8080/p.git@abc?revision=2",
        "unexpected token: identifier",
        "baseline@main 80us->96us@3f9a1c",
    ],
)
def test_what_only_looks_like_one_is_kept(text):
    assert without_credentials(text) == text


def as_it_was_stored(value):
    """A parameter's text as earlier releases made it."""
    if isinstance(value, dict):
        value = tuple(value.items())
    text = value if isinstance(value, str) else f"({', '.join(map(as_it_was_stored, value))})"
    if len(text) > 80:
        text = f"{text[:40]}...{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    return repr(text) if isinstance(value, str) else text


def measured(name, value):
    given = {name: value}
    case = without_credentials(f"[{value if isinstance(value, str) else 'p0'}-64]", given)
    workload = ids.workload(SimpleNamespace(callspec=SimpleNamespace(params=given)), Call(print))
    return cleaned(benchmark(f"test_a{case}", workload=workload))


@pytest.mark.parametrize("secret", ["dummySECRET-1", LONG])
@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("hf_token", str),
        ("url", "https://ci:{}@a.invalid/w".format),
        ("url", ("https://{}@a.invalid/" + "w" * 90).format),
        ("url", "https://a.invalid/w?sig={}&se=1".format),
        ("url", ("https://a.invalid/" + "w" * 30 + "?se=1&sig={}").format),
        ("config", lambda secret: {"api_key": secret, "model": "7b"}),
        ("config", lambda secret: {"api_key": secret, "model": "m" * 70}),
        ("urls", lambda secret: [f"https://{secret}@a.invalid/w"]),
    ],
)
def test_an_older_entry_is_cleaned_and_still_compared(tmp_path, name, make, secret):
    value = make(secret)
    test = f"test_k.py::test_a[{value if isinstance(value, str) else 'p0'}-64]"
    stored = benchmark(test, workload=Workload(parameters={name: as_it_was_stored(value)}))
    following = benchmark("test_b", environment=environment(previous_test=test, metadata={"ci_token": secret}))
    document = format.read(write(tmp_path / "old.json", stored, following, version=2))
    assert b"SECRET" not in format.encode(document)
    assert format.decode(format.encode(document), "again") == document
    old, new = document.benchmarks[0], measured(name, make("rotated-" + secret))
    assert (old.id, mismatches(old, new)) == (new.id, [])
    assert new == measured(name, value)


@pytest.mark.parametrize("url", ["https://dummy@a.invalid/", "https://dummy@a.invalid/" + "w" * 90, "s3://" + "b" * 90])
def test_the_rest_of_a_url_still_counts(url):
    assert mismatches(measured("url", url + "/7b"), measured("url", url + "/70b"))


def test_a_storage_error_holds_no_credential(gpuperf):
    for url in ("http:/ci:dummySECRET@a.invalid/b", "unknown://dummySECRET@a.invalid/b?sig=dummySECRET"):
        result = gpuperf("list", "--storage", url)
        assert (result.status, "a.invalid/b" in result.text, "SECRET" in result.text) == (2, True, False)
