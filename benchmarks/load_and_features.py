"""The cost of stages 01 and 03, with one worker, into an empty folder.

python benchmarks/load_and_features.py DATA/runs
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.yardstick import Cost, measure_j, measure_script
from trajlab.roots import ROOT

TARGET_J = 8
TARGET_MEGABYTES = 1024


def measure_once(runs: Path) -> tuple[Cost, Cost]:
    with tempfile.TemporaryDirectory() as out:
        common = ("--out", out, "--workers", 1)
        return measure_script(ROOT / "data/01_load.py", runs, *common), measure_script(
            ROOT / "data/03_features.py", *common
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    runs = parser.parse_args().runs
    j = measure_j(runs)
    trials = sorted((measure_once(runs) for _ in range(3)), key=lambda costs: sum(cost.cpu_seconds for cost in costs))
    print(f"J = {j:.2f} s; the median of three trials:")
    for name, cost in zip(("01_load", "03_features"), trials[1], strict=True):
        print(f"{name:<12} {cost.cpu_seconds:6.2f} s  {cost.cpu_seconds / j:5.2f} J  {cost.peak_megabytes:5.0f} MB")
    total = sum(cost.cpu_seconds for cost in trials[1]) / j
    peak = max(cost.peak_megabytes for costs in trials for cost in costs)
    print(f"together {total:.2f} J (target {TARGET_J}), peak {peak:.0f} MB (target {TARGET_MEGABYTES})")


if __name__ == "__main__":
    main()
