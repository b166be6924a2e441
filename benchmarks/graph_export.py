"""The cost of exporting graphs with their text from raw logs, with one worker.

python benchmarks/graph_export.py DATA/runs/mini-gemini-3-pro
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.yardstick import measure_j, measure_script
from trajlab.roots import ROOT

TRIALS = 5
TARGET_J = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    runs = parser.parse_args().runs
    costs = []
    for _ in range(TRIALS):
        with tempfile.TemporaryDirectory() as out:
            j = measure_j(runs)
            cost = measure_script(ROOT / "graphs/20_export.py", "--trajs", runs, "--output_dir", out, "--workers", 1)
        costs.append(cost.cpu_seconds / j)
        print(f"J {j:.2f} s, export {cost.cpu_seconds:.2f} s, {cost.peak_megabytes:.0f} MB: {costs[-1]:.1f} J")
    print(f"median {statistics.median(costs):.1f} J (target {TARGET_J})")


if __name__ == "__main__":
    main()
