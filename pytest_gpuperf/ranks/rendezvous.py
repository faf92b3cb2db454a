"""What is used of `torch.distributed`: its store, and facts about the user's process group, which is never touched."""

import os
from contextlib import suppress
from datetime import timedelta
from importlib import import_module
from typing import Any

from pytest_gpuperf.ranks.place import Place
from pytest_gpuperf.records.errors import GpuperfError
from pytest_gpuperf.records.ranks import Ranks

_NEVER = timedelta(days=20)  # the watchdog keeps the time, since it can also end a wait inside a collective


def _distributed() -> Any:
    return import_module("torch.distributed")


def connect(host: str, port: int, timeout_s: float, serve: bool = False) -> Any:
    """A connection of its own to the store. To `serve` on port 0 is to start a new store on a free port."""
    try:
        store = _distributed().TCPStore(
            host,
            port,
            is_master=serve,
            timeout=timedelta(seconds=timeout_s),
            wait_for_workers=False,
            multi_tenant=port != 0,
        )
    except (ImportError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
        raise GpuperfError(f"cannot reach the store of the ranks at {host}:{port}: {cause}") from None
    store.set_timeout(_NEVER)
    return store


def own_keys(store: Any, place: Place, session: int) -> Any:
    """Apart from PyTorch's keys, and from those of an earlier pytest under the same torchrun."""
    return _distributed().PrefixStore(f"gpuperf/{place.restarts}/{session}", store)


def count_session(store: Any, place: Place) -> int:
    """From 1."""
    return int(store.add(f"gpuperf/{place.restarts}/sessions/{place.rank}", 1))


def wait(store: Any, keys: list[str], most_s: float) -> None:
    with suppress(RuntimeError):
        store.wait(keys, timedelta(seconds=most_s))


def has_process_group() -> bool:
    return bool(_distributed().is_initialized())


def forget_process_groups(store: Any) -> None:
    """Remove the addresses that destroyed groups have left in the store.

    PyTorch gives the next group the same keys, so a rank that is early would read an address that is closed by now.
    """
    for key in store.list_keys() if hasattr(store, "list_keys") else ():
        if (name := key.removeprefix("/")).startswith("default_pg/"):
            store.delete_key(name)


def describe(place: Place) -> Ranks:
    return Ranks(
        world_size=place.world_size,
        nodes=place.nodes,
        backend=str(_distributed().get_backend_config()) if has_process_group() else None,
        settings=dict(sorted(os.environ.items())),  # of which it keeps only NCCL's settings
    )


def versions() -> dict[str, str]:
    if not _distributed().is_nccl_available():
        return {}
    return {"nccl": ".".join(map(str, import_module("torch.cuda.nccl").version()))}
