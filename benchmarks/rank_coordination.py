"""Time what the ranks spend on agreeing, at 2, 4 and 8 ranks under torchrun on this machine. It needs PyTorch.

Run: python benchmarks/rank_coordination.py
"""

import os
import socket
import subprocess
import sys
from statistics import median

from pytest_gpuperf import clock
from pytest_gpuperf.device import host
from pytest_gpuperf.ranks import rendezvous
from pytest_gpuperf.ranks.group import StoreGroup
from pytest_gpuperf.ranks.place import find_place

SIZES = (2, 4, 8)
ROUNDS = 500
RECKONED_SIZE = 1024


def on_each_rank(place):
    store = rendezvous.own_keys(rendezvous.connect(place.host, place.port, 120), place, 1)
    group = StoreGroup(store, place.rank, place.world_size)
    exchanges_s, starts_s = [], []
    for _ in range(ROUNDS):
        began_s = clock.now_s()
        group.agree("a launch's time", 1000.0, max)
        exchanges_s.append(clock.now_s() - began_s)
    for _ in range(ROUNDS):
        group.align()
        starts_s.append(clock.now_s())
    skew_s = group.agree(
        "the starts", starts_s, lambda rows: median(max(at) - min(at) for at in zip(*rows, strict=True))
    )
    if place.rank == 0:
        print(median(exchanges_s), (starts_s[-1] - starts_s[0]) / (ROUNDS - 1), skew_s)


def measure(size):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={size}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", __file__]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout
    return map(float, output.split())


def main():
    print(f"{host.processor()}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}; {ROUNDS} rounds")
    print("ranks  one exchange (median)  one aligned start (mean)  first to last start (median)")
    for size in SIZES:
        exchange_s, start_s, skew_s = measure(size)
        print(f"{size:5}  {exchange_s * 1e6:18.0f} us  {start_s * 1e6:21.0f} us  {skew_s * 1e6:25.1f} us", flush=True)
    reckoned_ms = exchange_s / size * RECKONED_SIZE * 1e3
    print(f"In proportion to the last row, one exchange of {RECKONED_SIZE} ranks would take {reckoned_ms:.0f} ms")


if __name__ == "__main__":
    if place := find_place():
        on_each_rank(place)
    else:
        main()
