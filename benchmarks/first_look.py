"""The cost of --quick from nothing and after five new runs, and of the whole run, all with one worker.

python benchmarks/first_look.py DATA/runs
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.yardstick import measure_j, measure_script

NEW_RUNS = 5
TARGETS_IN_J = {"--quick from nothing": 20, f"--quick after {NEW_RUNS} new runs": 5, "the whole run": 45}


def _cpu_seconds(runs: Path, out: Path, *options: str) -> float:
    return measure_script("-m", "trajlab", runs, "--out", out, "--workers=1", *options).cpu_seconds


def _tables(out: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in (out / "files").glob("*.csv")}


def measure_once(runs: Path, new_logs: list[Path], folder: Path) -> list[float]:
    """Return a cost in J for each target. J is measured in each trial, since a shared machine's speed drifts."""
    j = measure_j(runs)
    from_nothing = _cpu_seconds(runs, folder / "clean", "--quick")

    for number, log in enumerate(new_logs):
        log.rename(folder / f"held-back-{number}")
    _cpu_seconds(runs, folder / "grown", "--quick")
    for number, log in enumerate(new_logs):
        (folder / f"held-back-{number}").rename(log)
    after_new_runs = _cpu_seconds(runs, folder / "grown", "--quick")
    if _tables(folder / "grown") != _tables(folder / "clean"):
        raise SystemExit("The tables after new runs differ from those of a clean run.")

    whole = _cpu_seconds(runs, folder / "whole")
    print(f"J {j:.2f} s: {from_nothing:.1f} s, {after_new_runs:.1f} s and {whole:.1f} s", flush=True)
    return [seconds / j for seconds in (from_nothing, after_new_runs, whole)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--trials", type=int, default=3)
    args = parser.parse_args()
    trials = []
    with tempfile.TemporaryDirectory(prefix="trajlab-") as scratch:
        runs = Path(shutil.copytree(args.runs, Path(scratch) / "runs"))
        new_logs = sorted(runs.rglob("*.traj.json"))[-NEW_RUNS:]
        if len(new_logs) < NEW_RUNS:
            parser.error(f"{args.runs} needs {NEW_RUNS} logs called *.traj.json, to stand for the new runs")
        for _ in range(args.trials):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                trials.append(measure_once(runs, new_logs, Path(folder)))
    for (name, target), costs in zip(TARGETS_IN_J.items(), zip(*trials, strict=True), strict=True):
        print(f"{name}: {statistics.median(costs):.1f} J ({min(costs):.1f} to {max(costs):.1f}; target {target})")


if __name__ == "__main__":
    main()
