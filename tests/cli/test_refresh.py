"""Its working path is in tests/test_workflow.py."""

import pytest

from factories import benchmark, environment, write
from repositories import commit


@pytest.mark.parametrize(
    ("saved", "args", "phrase"),
    [
        ({}, ["v2"], "no baseline called v2"),
        ({"dirty": True}, ["v1"], "nothing in v1 was saved from a clean checkout"),
        ({"commit": "f" * 40}, ["v1"], "does not have commit ffffffffff"),
        ({}, ["v1", "--build=exit 3"], "the build command ended with status 3"),
        ({}, ["v1", "--runs=0"], "--runs"),
    ],
)
def test_what_cannot_be_measured_again_is_left_as_it_is(gpuperf, tmp_path, saved, args, phrase):
    entry = benchmark(processes=1, environment=environment(**{"commit": commit(tmp_path)} | saved))
    before = write(tmp_path / ".gpuperf/v1.json", entry).read_bytes()
    refused = gpuperf("refresh", *args)
    assert (refused.status, phrase in refused.text) == (2, True)
    assert (tmp_path / ".gpuperf/v1.json").read_bytes() == before
