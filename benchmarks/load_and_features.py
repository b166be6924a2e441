"""The cost of stages 01 and 03, with one worker, into an empty folder.

python benchmarks/load_and_features.py DATA/runs
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.yardstick import Cost, measure_j, measure_script
from trajlab.roots import ROOT

TRIALS = 5
TARGET_J = 5
TARGET_MEGABYTES = 1024


def measure_once(runs: Path) -> tuple[float, Cost, Cost]:
    """Return J and the two stages' costs. J is measured in each trial, since a shared machine's speed drifts."""
    with tempfile.TemporaryDirectory() as out:
        common = ("--out", out, "--workers", 1)
        j = measure_j(runs)
        load = measure_script(ROOT / "data/01_load.py", runs, *common)
        features = measure_script(ROOT / "data/03_features.py", *common)
    return j, load, features


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    runs = parser.parse_args().runs
    totals = []
    peak = 0.0
    for _ in range(TRIALS):
        j, load, features = measure_once(runs)
        totals.append((load.cpu_seconds + features.cpu_seconds) / j)
        peak = max(peak, load.peak_megabytes, features.peak_megabytes)
        print(f"J {j:.2f} s, 01 {load.cpu_seconds:.2f} s, 03 {features.cpu_seconds:.2f} s: {totals[-1]:.2f} J")
    print(
        f"median {statistics.median(totals):.2f} J (target {TARGET_J}), peak {peak:.0f} MB (target {TARGET_MEGABYTES})"
    )


if __name__ == "__main__":
    main()
