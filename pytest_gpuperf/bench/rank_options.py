"""Decides whether this pytest is a rank, before other plugins act on their options."""

import pytest

from pytest_gpuperf.bench import flags
from pytest_gpuperf.ranks.place import TAKEN, find_place


def take_place(config: pytest.Config) -> None:
    child = config.pluginmanager.get_plugin(flags.CHILD_PLUGIN)
    if (place := find_place()) is None or (child and not child.request.as_rank):
        return
    config.stash[flags.PLACE] = place
    patch = pytest.MonkeyPatch()
    patch.setenv(TAKEN, place.rendezvous)
    config.add_cleanup(patch.undo)
    if not flags.measuring(config):
        return
    if config.getoption("numprocesses", None) or config.getoption("tx", None):
        raise pytest.UsageError(
            "gpuperf: xdist cannot run under torchrun, since the ranks have to run each test together. Add -n 0"
        )
    if place.rank and not child:
        flags.switch_off(config.option, flags.OUTPUTS_OF_OTHERS)
        if config.option.basetemp:  # pytest empties it
            config.option.basetemp = f"{config.option.basetemp}-rank{place.rank}"
