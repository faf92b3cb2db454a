"""The monitor's share of a core and its memory over time, and what publishing costs a benchmark.

    python benchmarks/monitor_cost.py [--minutes 5] [--size 80x24] [--interval 2s] [--standin 8]

It runs the real command on a pseudo-terminal, with a measurement in a status file so that every section changes.
"""

import argparse
import fcntl
import os
import pty
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from pytest_gpuperf.device import status_files
from pytest_gpuperf.device.host import processor
from pytest_gpuperf.records.device import Device

STARTUP_S = 10
WINDOWS = 5
# The stand-in's readings never move by themselves, and a screen that does not change is not repainted.
RESTLESS = """
import random, sys, threading, time
from pytest_gpuperf.cli import main
from standin import gpu

def stir():
    ranges = {"utilization": 100, "power_w": 400, "temperature_c": 80, "pcie_rx_kb_per_s": 5 * 10**7}
    while True:
        gpu.configure(devices=[{name: random.randrange(top) for name, top in ranges.items()} for _ in range(%d)])
        time.sleep(1)

threading.Thread(target=stir, daemon=True).start()
sys.exit(main())
"""


def drain(terminal):
    with suppress(OSError):
        while os.read(terminal, 1 << 16):
            pass


def publishing_cost():
    device, durations_ns, rounds = Device(model="Model"), [1000.0] * 5000, 2000
    started_s = time.process_time()
    for _ in range(rounds):
        with status_files.measurement("test_cost", device, None, 1.0) as update:
            update("sampling", durations_ns)
    whole_us = 1e6 * (time.process_time() - started_s) / rounds
    with status_files.measurement("test_cost", device, None, 1.0) as update:
        started_s = time.process_time()
        for _ in range(100 * rounds):
            update("sampling", durations_ns)
        batch_us = 1e6 * (time.process_time() - started_s) / (100 * rounds)
    print(f"publishing: {whole_us:.0f} us to post, update and remove a status file; {batch_us:.2f} us between batches")


def watch(options):
    environment, entry = os.environ | {"TERM": "xterm-256color"}, ["-m", "pytest_gpuperf"]
    if options.standin:
        sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
        import standin

        environment |= standin.environment(devices=[{"other_processes": 1}] * options.standin)
        entry = ["-c", RESTLESS % options.standin]
    columns, rows = map(int, options.size.split("x"))
    environment |= {"COLUMNS": str(columns), "LINES": str(rows)}
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    threading.Thread(target=drain, args=(ours,), daemon=True).start()
    command = [sys.executable, *entry, "monitor", "--interval", options.interval]
    status = status_files.measurement("test_cost", Device(model="Model"), None, 60 * options.minutes)
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as run, status:
        try:
            time.sleep(STARTUP_S)
            monitor = psutil.Process(run.pid)
            print("minute  % of a core  resident MiB")
            for window in range(1, WINDOWS + 1):
                share_pct = monitor.cpu_percent(60 * options.minutes / WINDOWS)
                if run.poll() is not None:
                    sys.exit(f"the monitor ended with status {run.returncode}")
                resident_mib = monitor.memory_info().rss / 2**20
                print(f"{options.minutes * window / WINDOWS:6.1f}  {share_pct:11.1f}  {resident_mib:12.1f}", flush=True)
        finally:
            run.terminate()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--size", default="80x24")
    parser.add_argument("--interval", default="2s")
    parser.add_argument("--standin", type=int, metavar="GPUS", help="use the stand-in, not this machine's GPUs")
    options = parser.parse_args()
    gpus = f"{options.standin} stand-in GPUs" if options.standin else "this machine's GPUs"
    print(f"{processor()}, {gpus}, {options.size}, every {options.interval}")
    with tempfile.TemporaryDirectory() as folder:
        tempfile.tempdir = os.environ["TMPDIR"] = folder
        publishing_cost()
        watch(options)


if __name__ == "__main__":
    main()
