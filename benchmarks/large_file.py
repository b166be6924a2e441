"""Stage 01 on one very large JSONL file: its memory, its cost once the file has grown, and the gain from workers.

python benchmarks/large_file.py
"""

import argparse
import json
import random
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.yardstick import Cost, measure_script
from data.demo import behaviour, formats
from trajlab.roots import ROOT
from trajlab.tables import read_columns

TARGET_MEGABYTES = 500
NEW_RUNS = 5
OUTPUT_BYTES = 3000  # added to each result, so that a run is about as large as a real one


def run_line(number: int, chance: random.Random) -> str:
    episode = behaviour.attempt(behaviour.erratic, behaviour.Task(f"o__r-{number}", "a.py", 0, 25), chance)
    moves = [
        replace(move, output=chance.randbytes(OUTPUT_BYTES // 2).hex() + "\n" + move.output) for move in episode.moves
    ]
    return json.dumps(formats.openhands(replace(episode, moves=moves), "model")) + "\n"


def write_runs(file: Path, size: int) -> int:
    chance = random.Random(0)
    runs = 0
    with file.open("w") as stream:
        while stream.tell() < size:
            stream.write(run_line(runs, chance))
            runs += 1
    return runs


def append_runs(file: Path, numbers: range) -> None:
    chance = random.Random(1)
    with file.open("a") as stream:
        stream.writelines(run_line(number, chance) for number in numbers)


def load(file: Path, out: Path, workers: int) -> tuple[Cost, float]:
    """Return the cost of stage 01, and its wall time."""
    started = time.monotonic()
    cost = measure_script(ROOT / "data/01_load.py", file, "--out", out, "--workers", workers)
    return cost, time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=2, help="to compare with one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        file = Path(name) / "output.jsonl"
        out = Path(name) / "out"
        written = write_runs(file, args.megabytes << 20)
        first, alone_seconds = load(file, out, workers=1)
        loaded = len(read_columns(out / "files/runs.csv")["run_id"])
        print(f"{args.megabytes} MB: {loaded:,} of {written:,} runs loaded in {first.cpu_seconds:.0f} s of CPU")
        print(f"peak {first.peak_megabytes:.0f} MB (target {TARGET_MEGABYTES})")

        append_runs(file, range(written, written + NEW_RUNS))
        grown, _ = load(file, out, workers=1)
        share = grown.cpu_seconds / first.cpu_seconds
        print(f"after {NEW_RUNS} more runs: {grown.cpu_seconds:.1f} s of CPU, {share:.0%} of the first load")

        clean_out = Path(name) / "clean"
        _, shared_seconds = load(file, clean_out, args.workers)
        print(f"{args.workers} workers: {shared_seconds:.0f} s, {alone_seconds / shared_seconds:.2f}x as fast as one")
        if (out / "files/runs.csv").read_bytes() != (clean_out / "files/runs.csv").read_bytes():
            raise SystemExit("the grown file gave other runs than a clean load")


if __name__ == "__main__":
    main()
