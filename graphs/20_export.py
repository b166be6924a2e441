"""Export each run's graph as NetworkX node-link JSON, and on request as an SVG figure.

    python graphs/20_export.py [--format svg]
    python graphs/20_export.py --agent sa --model dsk-v3 --trajs RUNS --eval_report REPORT --output_dir output

The second form reads raw logs, leaves --out alone, and writes output/AGENT/graphs/MODEL/ID/ID.json.
"""

import argparse
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

from data.health import log_caveats
from data.loading.inputs import given_inputs
from data.record import Run
from data.store import INDEX, Store
from graphs.drawing.svg import Style
from graphs.graph_files import (
    Body,
    Row,
    body_of,
    compressed_body_of,
    decompressed,
    owner_of,
    set_aside,
    status_of,
    take_back,
    write_files,
)
from trajlab.errors import NotEnoughData, UserError, is_disk_full, not_enough, positive_int
from trajlab.input_arguments import add_trajs_arguments
from trajlab.job import Job
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count, printable, safe_name, slug

FOLDER = "graphs/"
# These are the short names that --model and --agent accept.
MODELS = {"dsk-v3": "deepseek-v3", "dsk-r1": "deepseek-r1-0528", "dev": "devstral-small", "cld-4": "claude-sonnet-4"}
AGENTS = {"sa": "swe-agent", "oh": "openhands", "msa": "mini-swe-agent"}
# Graphectory spells these two scaffolds' folders in its own way.
AGENT_FOLDERS = {"swe-agent": "SWE-agent", "openhands": "OpenHands"}
MAX_TASK_NAME = 200  # characters, so that a task's name fits in a file name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("json", "svg"), default="json", help="svg draws a figure beside each JSON")
    parser.add_argument("--columns", type=positive_int, default=5, metavar="N", help="of a figure; default: 5")
    parser.add_argument("--output_dir", "--output-dir", type=Path, metavar="DIR", help="use Graphectory's layout there")
    parser.add_argument("--agent", help="sa, oh or msa take only that scaffold's runs; any other name names the folder")
    parser.add_argument("--model", help=f"the folder's name, or one of {', '.join(MODELS)}; default: the run's model")
    add_trajs_arguments(parser)


def style_of(args: argparse.Namespace) -> Style | None:
    """Return how to draw the figures, or None if none were asked for."""
    return Style(args.columns) if args.format == "svg" else None


def write_graph(body: Body, target: tuple[Row, list[Path]], style: Style | None, synthetic: bool) -> dict[str, Any]:
    """Write a run's graph, and return its size. `target` holds the run's row of runs.csv and the files to write."""
    row, files = target
    for file in files:
        write_files(file, body, row, style, synthetic)
    return {"run_id": row["run_id"], "nodes": body.nodes, "edges": body.edges}


def export(run: Run, target: tuple[Row, list[Path]], style: Style | None, synthetic: bool) -> dict[str, Any]:
    """Build and write one run's graph. The stage does the two apart, so that what it built is kept for next time."""
    return write_graph(body_of(run, style), target, style, synthetic)


def built_graph(run: Run, style: Style | None) -> tuple[str, Body]:
    return run.run_id, compressed_body_of(run, style)


@contextmanager
def writing() -> Iterator[None]:
    """Turn a failure to write into a one-line error. A full disk is left to the runner, which explains it."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise
        raise UserError(
            f"cannot write {error.filename or 'the graphs'} ({error.strerror}): choose another folder"
        ) from error


def graphectory_layout(args: argparse.Namespace, runs: Sequence[Row]) -> Iterator[tuple[str, Path]]:
    """Yield each run's id and its file under --output_dir.

    A task's first run is ID/ID.json. Other attempts, those of earlier exports too, are ID/RUN_ID.json.
    """
    taken: set[str] = set()  # in folded case, since some file systems take `A` and `a` for one name
    for run in runs:
        agent = AGENTS.get(args.agent, args.agent) or run["scaffold"]
        model = MODELS.get(args.model, args.model) or run["model"] or run["agent_system"]
        task = safe_name(run["task_key"], MAX_TASK_NAME)
        folder = args.output_dir / slug(AGENT_FOLDERS.get(agent, agent)) / "graphs" / slug(model) / task
        task_file = folder / f"{task}.json"
        run_file = folder / f"{run['run_id']}.json"
        folded_name = str(task_file).casefold()
        is_first = folded_name not in taken and owner_of(task_file) in (None, run["run_id"]) and not run_file.exists()
        taken.add(folded_name)
        yield run["run_id"], task_file if is_first else run_file


def plan_layout(args: argparse.Namespace, rows: Sequence[Row]) -> tuple[dict[str, Path], list[str]]:
    """Return each chosen run's file under --output_dir, and what to tell the user afterwards."""
    complete = [row for row in rows if row["detail"] == "full"]
    if not complete:
        raise UserError("these logs omit some of their calls, so they have no graphs: pass the full trajectories")
    chosen = complete
    if args.agent in AGENTS:
        chosen = [row for row in complete if row["scaffold"] == AGENTS[args.agent]]
    if not chosen:
        scaffolds = ", ".join(sorted({row["scaffold"] for row in complete}))
        raise UserError(f"no run of {AGENTS[args.agent]} here, only of {scaffolds}: change --agent, or leave it out")
    files = dict(graphectory_layout(args, chosen))

    folders = ", ".join(sorted({str(file.parent.parent) for file in files.values()}))
    notes = [f"Wrote {count(len(files), 'graph')} under {folders}."]
    ungraded = sum(status_of(row) == "unsubmitted" for row in chosen)
    if ungraded:
        notes.append(f"{count(ungraded, 'run')} have no known outcome and are marked unsubmitted.")
    if len(chosen) < len(complete):
        notes.append(f"{count(len(complete) - len(chosen), 'run')} of other agents are left out.")
    if len(complete) < len(rows):
        notes.append(f"{count(len(rows) - len(complete), 'run')} whose logs omit calls are left out.")
    return files, notes


def export_directly(args: argparse.Namespace) -> bool:
    """Export the raw logs in --trajs without an output folder. Return False if there are none, so the stage runs."""
    if not args.trajs:
        return False
    if not args.output_dir:
        raise UserError("--trajs needs --output_dir DIR")
    from data.loading.all_inputs import load

    style = style_of(args)
    with tempfile.TemporaryDirectory(prefix="trajlab-") as name:
        scratch = Path(name)
        inputs = given_inputs(args.trajs, args.eval_report, args.tools, args.parser, scratch)
        # A run's outcome is known only once all logs are read, so its graph waits in the scratch folder till then.
        loaded = load(inputs, scratch, args.workers, partial(set_aside, scratch, style))
        for problem in loaded.problems:
            print(printable(f"skipped {problem}"), file=sys.stderr)
        files, notes = plan_layout(args, loaded.runs)
        with writing():
            synthetic = inputs.synthetic
            for row in loaded.runs:
                if row["run_id"] in files:
                    write_files(files[row["run_id"]], take_back(row["held"]), row, style, synthetic)
    print(*map(printable, notes), sep="\n")
    return True


def system_folders(systems: set[str]) -> dict[str, str]:
    """Return a folder name for each system. Names that differ only in case get a digest to tell them apart."""
    folded = Counter(system.casefold() for system in systems)
    return {system: safe_name(system, clashes=folded[system.casefold()] > 1) for system in systems}


def check_arguments(args: argparse.Namespace) -> None:
    if args.trajs or args.eval_report or args.tools or args.parser:
        raise UserError(
            "give raw logs and reports to stage 01, or run graphs/20_export.py with --trajs and --output_dir"
        )
    if (args.agent or args.model) and not args.output_dir:
        raise UserError("--agent and --model name folders under --output_dir: give that too")


def log_sizes(job: Job, store: Store, graphs: Sequence[Row]) -> None:
    graphs_by_system: dict[str, list[Row]] = {}
    for graph in graphs:
        system = store.listed[graph["run_id"]].agent_system
        graphs_by_system.setdefault(system, []).append(graph)
    rows = []
    for system, system_graphs in sorted(graphs_by_system.items()):
        nodes = [graph["nodes"] for graph in system_graphs]
        edges = [graph["edges"] for graph in system_graphs]
        rows.append(
            {
                "system": system,
                "graphs": len(system_graphs),
                "median nodes": round(median(nodes)),
                "median edges": round(median(edges)),
                "most nodes": max(nodes),
            }
        )
    job.log.table(rows)


def run(job: Job) -> None:
    args = job.args
    check_arguments(args)
    store = Store(job.input(INDEX))
    rows = read_rows(job.input("runs.csv"))
    complete = [row for row in rows if row["detail"] == "full"]
    if not complete:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))

    # Every graph goes under graphs/, and with --output_dir a copy goes there too.
    folders = system_folders({row["agent_system"] for row in complete})
    names = {row["run_id"]: f"{folders[row['agent_system']]}/{row['run_id']}.json" for row in complete}
    graphs_folder = job.output(FOLDER)
    targets = {row["run_id"]: (row, [graphs_folder / names[row["run_id"]]]) for row in complete}
    notes: list[str] = []
    if args.output_dir:
        copies, notes = plan_layout(args, rows)
        for run_id, copy in copies.items():
            _, files = targets[run_id]
            files.append(copy.absolute())

    style = style_of(args)
    synthetic = job.manifest.synthetic
    graphs = []
    for run_id, body in store.map(job, built_graph, style, label="graphs"):
        with writing():
            size = write_graph(decompressed(body), targets[run_id], style, synthetic)
        graphs.append({**size, "file": FOLDER + names[run_id]})
    job.write_table("graphs.csv", graphs)

    job.log.say(
        f"Wrote {count(len(graphs), 'graph')} under {FOLDER}; files/graphs.csv lists them. "
        f"{len(rows) - len(complete):,} runs are left out because their logs omit calls or have no steps."
    )
    job.log.bullets(notes)
    log_sizes(job, store, graphs)
    job.log.say(
        'Load one with networkx.node_link_graph(json.load(file), edges="edges"), or browse them all with '
        "`trajlab serve`. The files hold the runs' text, so share them as you would the logs."
    )
    log_caveats(job.log, rows)


STAGE = Stage(
    __file__,
    run,
    reads={"01_load": (INDEX, "runs.csv")},
    writes=(FOLDER, "graphs.csv"),
    add_arguments=add_arguments,
    # The runner cannot vouch for files under --output_dir, so with that option the stage always runs again.
    watches=lambda job: None if job.args.output_dir else (),
)

if __name__ == "__main__":
    STAGE.main(export_directly)
