"""Checks `gpuperf code` against cuobjdump's own listing of two builds of a library, and times both.

Run: python benchmarks/code_command.py OLD.so NEW.so [--arch sm_90]
With one file, it checks and times the listing alone.
"""

import argparse
import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict

from pytest_gpuperf.kernels.code import names, tools


def timed(label, *command):
    """The command's output, in a file."""
    output, began = tempfile.TemporaryFile("w+"), time.perf_counter()  # noqa: SIM115
    process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    cpu_s, wall_s = usage.ru_utime + usage.ru_stime, time.perf_counter() - began
    print(f"{label}: {wall_s:.1f} s, {cpu_s:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB in the largest process")
    output.seek(0)
    return output


def resources(listing):
    """How many functions have each name, architecture, number of registers and stack size."""
    found = Counter()
    for line in listing:
        if match := re.match(r"arch = (\S+)", line):
            architecture = match[1].removesuffix("f")  # as in cuobjdump's own names for the cubins
        elif match := re.match(r" Function (\S+):", line):
            name = match[1]
        elif match := re.match(r"\s+REG:(\d+) STACK:(\d+)", line):
            found[name, architecture, int(match[1]), int(match[2])] += 1
    return found


def encodings(listing):
    """A digest of the encodings that cuobjdump prints for each function."""
    found = defaultdict(list)
    for line in listing:
        if match := re.match(r"\s+code for (\S+)", line):
            architecture = match[1].removesuffix("f")
        elif match := re.match(r"\s+Function : (\S+)", line):
            found[names.stable(match[1]), architecture].append(digest := hashlib.sha256())
        elif match := re.search(r"/\* (0x[0-9a-f]{16}) \*/", line):
            digest.update(match[1].encode())
    return {key: sorted(each.hexdigest() for each in digests) for key, digests in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--arch")
    options = parser.parse_args()
    only = ["--arch", options.arch] if options.arch else []
    ours = [sys.executable, "-m", "pytest_gpuperf", "code", "--json", *only]
    theirs = [tools.require("cuobjdump"), *(["-arch", options.arch] if options.arch else [])]
    for file in options.files:
        rows = json.load(timed("gpuperf code FILE", *ours, file))
        listed = Counter((row["name"], row["architecture"], row["registers"], row["local_bytes"]) for row in rows)
        expected = resources(timed("cuobjdump -res-usage", *theirs, "-res-usage", file))
        print(f"{file}: {(listed & expected).total()} kernels agree, of {len(rows)} here and {expected.total()} there")
    if len(options.files) == 2:
        rows = json.load(timed("gpuperf code FILE FILE", *ours, *options.files))
        old, new = (encodings(timed("cuobjdump -sass", *theirs, "-sass", file)) for file in options.files)
        statuses = defaultdict(set)
        for row in rows:
            statuses[names.stable(row["name"]), row["architecture"]].add(row["status"])
        outcomes = Counter(
            (
                "new"
                if key not in old
                else "gone"
                if key not in new
                else "same"
                if old[key] == new[key]
                else "changed",
                "+".join(sorted(statuses[key])),
            )
            for key in old | new
        )
        for (expected, found), count in sorted(outcomes.items()):
            print(f"{count} are {expected} by cuobjdump's encodings, and {found} here")
        print(f"{sum(bool(row.get('harmful')) for row in rows)} are harmful")


if __name__ == "__main__":
    main()
