"""How time and memory grow, and what a second worker and a second run save.

python benchmarks/scale.py copies DATA/runs     the per-run stages at 1x and 10x
python benchmarks/scale.py workers DATA/runs    two workers against one
python benchmarks/scale.py cluster DATA/runs    two Dask workers on this machine against two local ones
python benchmarks/scale.py again DATA/runs      a second run with nothing changed
python benchmarks/scale.py many                 the whole default run on 10,000 and 100,000 generated runs
python benchmarks/scale.py long                 one run of 5,000 steps, and one with 50 MB of output
"""

import argparse
import filecmp
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.generated import link_copies, write_many, write_one
from benchmarks.yardstick import WITH_BYTECODE_CACHE, measure_script
from trajlab.runner import choose_stages

PER_RUN = "01,03,13,20,21,30,52"
SYSTEMS = 20


def whole_run(*arguments: object) -> tuple[float, float]:
    """Run trajlab, and return its wall seconds and the peak megabytes of all its processes together."""
    started = time.monotonic()
    peak = 0
    command = [sys.executable, "-m", "trajlab", *map(str, arguments)]
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, env=WITH_BYTECODE_CACHE)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):  # a process has just ended
            peak = max(peak, sum(member.memory_info().rss for member in (process, *process.children())))
        with suppress(psutil.TimeoutExpired):
            process.wait(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, "trajlab")
    return time.monotonic() - started, peak / 2**20


def copies(runs: Path, folder: Path) -> None:
    for times in (1, 10):
        link_copies(runs, folder / f"in-{times}", times)
    for file in choose_stages(PER_RUN):
        costs = []
        for times in (1, 10):
            inputs = [folder / f"in-{times}"] if file.stem == "01_load" else []
            costs.append(measure_script(file, *inputs, "--out", folder / f"out-{times}", "--workers=1"))
        small, large = costs
        print(
            f"{file.stem}: {large.cpu_seconds / small.cpu_seconds:.1f}x the time, {small.peak_megabytes:.0f} to "
            f"{large.peak_megabytes:.0f} MB: {large.peak_megabytes / small.peak_megabytes:.2f}x (target under 1.5)",
            flush=True,
        )


def workers(runs: Path, folder: Path) -> None:
    for stages in ("01", PER_RUN, "0-99"):
        alone, _ = whole_run(runs, "--out", folder / f"{stages}-1", "--stages", stages, "--workers", 1)
        paired, _ = whole_run(runs, "--out", folder / f"{stages}-2", "--stages", stages, "--workers", 2)
        print(f"stages {stages}: {alone:.1f} s against {paired:.1f} s, {alone / paired:.2f}x (target 1.6)", flush=True)


def cluster(runs: Path, folder: Path) -> None:
    from distributed import LocalCluster

    local, _ = whole_run(runs, "--out", folder / "local", "--workers", 2)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as dask:
        shared, _ = whole_run(runs, "--out", folder / "dask", "--scheduler", dask.scheduler_address)
    tables = sorted(file.name for file in (folder / "local/files").glob("*.csv"))
    equal, _, _ = filecmp.cmpfiles(folder / "local/files", folder / "dask/files", tables, shallow=False)
    print(
        f"{shared:.1f} s against {local:.1f} s, {shared / local:.2f}x; {len(equal)} of {len(tables)} tables are equal"
    )


def again(runs: Path, folder: Path) -> None:
    first, _ = whole_run(runs, "--out", folder)
    second, _ = whole_run(runs, "--out", folder)
    print(f"{second:.1f} s after {first:.1f} s: {second / first:.1%} (target under 10%)")


def many(_: Path, folder: Path) -> None:
    for runs in (10_000, 100_000):
        write_many(folder / f"in-{runs}", runs, SYSTEMS)
        seconds, peak = whole_run(folder / f"in-{runs}", "--out", folder / f"out-{runs}")
        print(f"{runs:,} runs: {seconds:.0f} s, peak {peak:.0f} MB (target under 4096)", flush=True)


def long(_: Path, folder: Path) -> None:
    for name, sizes in {"steps": ((1250, 0), (5000, 0)), "output": ((20, 12_500_000), (20, 50_000_000))}.items():
        seconds = []
        for number, size in enumerate(sizes):
            runs = folder / f"{name}-{number}"
            write_one(runs, *size)
            seconds.append(measure_script("-m", "trajlab", runs, "--out", f"{runs}-out", "--workers=1").cpu_seconds)
        print(f"4x the {name}: {seconds[0]:.1f} s to {seconds[1]:.1f} s, {seconds[1] / seconds[0]:.1f}x (linear is 4)")


def main() -> None:
    measures = {measure.__name__: measure for measure in (copies, workers, cluster, again, many, long)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("runs", type=Path, nargs="?")
    args = parser.parse_args()
    if not args.runs and args.measure not in ("many", "long"):
        parser.error(f"{args.measure} needs a folder of runs")
    with tempfile.TemporaryDirectory(prefix="trajlab-") as folder:
        measures[args.measure](args.runs, Path(folder))


if __name__ == "__main__":
    main()
