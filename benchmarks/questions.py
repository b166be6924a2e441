"""The cost of stages 50 to 57, 80 and 90, each as a script, with one worker.

python benchmarks/questions.py DATA/runs
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks.yardstick import measure_j, measure_script
from trajlab.runner import choose_stages

TRIALS = 3
TARGET_J = 40


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    runs = parser.parse_args().runs
    totals = []
    for _ in range(TRIALS):
        with tempfile.TemporaryDirectory() as out:
            measure_script("-m", "trajlab", runs, "--out", out, "--stages", "01-06,08-12,21-32")
            j = measure_j(runs)
            common = ("--out", out, "--workers", 1)
            costs = {file.stem: measure_script(file, *common).cpu_seconds / j for file in choose_stages("50-90")}
        totals.append(sum(costs.values()))
        print(f"J {j:.2f} s; " + ", ".join(f"{name} {cost:.1f}" for name, cost in costs.items()))
    print(f"median {statistics.median(totals):.1f} J, from {min(totals):.1f} to {max(totals):.1f} (target {TARGET_J})")


if __name__ == "__main__":
    main()
