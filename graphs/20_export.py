"""Export each run's graph as NetworkX node-link JSON, and on request as an SVG figure.

    python graphs/20_export.py [--format svg]
    python graphs/20_export.py --agent sa --model dsk-v3 --trajs RUNS --eval_report REPORT --output_dir output

The second form reads raw logs, leaves --out alone, and writes output/AGENT/graphs/MODEL/ID/ID.json.
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import orjson

from data.inputs import given_inputs
from data.record import Run
from data.store import INDEX, Store
from graphs.builder import build_graph
from graphs.node_link import STATUS_NAMES, node_link
from graphs.svg import Style, figure
from trajlab.errors import NotEnoughData, UserError, not_enough, positive_int
from trajlab.files import digest, write_atomically
from trajlab.input_arguments import add_trajs_arguments
from trajlab.job import Job
from trajlab.stage import Stage
from trajlab.tables import read_rows
from trajlab.text import count, printable, slug

FOLDER = "graphs/"
MODELS = {"dsk-v3": "deepseek-v3", "dsk-r1": "deepseek-r1-0528", "dev": "devstral-small", "cld-4": "claude-sonnet-4"}
AGENTS = {"sa": "swe-agent", "oh": "openhands", "msa": "mini-swe-agent"}
AGENT_FOLDERS = {"swe-agent": "SWE-agent", "openhands": "OpenHands"}

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("json", "svg"), default="json", help="svg draws a figure beside each JSON")
    parser.add_argument("--columns", type=positive_int, default=5, metavar="N", help="of a figure; default: 5")
    parser.add_argument("--output_dir", "--output-dir", type=Path, metavar="DIR", help="use Graphectory's layout there")
    parser.add_argument("--agent", help="sa, oh or msa take only that scaffold's runs; any other name names the folder")
    parser.add_argument("--model", help=f"the folder's name, or one of {', '.join(MODELS)}; default: the run's model")
    add_trajs_arguments(parser)


def export(run: Run, target: tuple[Path, bool | None], columns: int | None, synthetic: bool) -> Row:
    file, resolved = target
    data = node_link(build_graph(run), resolved)
    if synthetic:
        data["graph"]["synthetic"] = True
    write_atomically(file, orjson.dumps(data, option=orjson.OPT_INDENT_2))
    if columns:
        about = f"{run.agent_system}, {STATUS_NAMES[resolved]}, {count(len(run.steps), 'step')}"
        picture = figure(build_graph(run, "folded"), Style(columns), about + " (synthetic data)" * synthetic)
        write_atomically(file.with_suffix(".svg"), picture.encode())
    return {"run_id": run.run_id, "nodes": len(data["nodes"]), "edges": len(data["edges"])}


def export_all(args: argparse.Namespace, store: Store, files: dict[str, Path], synthetic: bool) -> list[Row]:
    targets = {run_id: (file, store.listed[run_id].resolved) for run_id, file in files.items()}
    columns = args.columns if args.format == "svg" else None
    try:
        return list(store.map_pairs(export, targets, columns, synthetic, workers=args.workers, label="graphs"))
    except OSError as error:
        raise UserError(
            f"cannot write {error.filename or 'the graphs'} ({error.strerror}): choose another folder"
        ) from error


def owner_of(file: Path) -> str | None:
    """The run whose graph lies there: None if nothing does, and empty for another program's file."""
    try:
        with file.open("rb") as stream:
            found = re.search(rb'"run_id": "([\w.-]+)"', stream.read(400))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return ""
    return found[1].decode() if found else ""


def graphectory_layout(args: argparse.Namespace, runs: Sequence[Row]) -> Iterator[tuple[str, Path]]:
    """A task's first run is ID/ID.json. Other attempts, those of earlier exports too, are ID/RUN_ID.json."""
    taken: set[str] = set()
    for run in runs:
        agent = AGENTS.get(args.agent, args.agent) or run["scaffold"]
        model = MODELS.get(args.model, args.model) or run["model"] or run["agent_system"]
        task = slug(run["task_key"], 200)
        folder = args.output_dir / slug(AGENT_FOLDERS.get(agent, agent)) / "graphs" / slug(model) / task
        plain, own = folder / f"{task}.json", folder / f"{run['run_id']}.json"
        is_free = str(plain).casefold() not in taken and owner_of(plain) in (None, run["run_id"]) and not own.exists()
        taken.add(str(plain).casefold())
        yield run["run_id"], plain if is_free else own


def export_to_layout(args: argparse.Namespace, store: Store, rows: Sequence[Row], synthetic: bool) -> list[str]:
    """Returns what to tell the user."""
    whole = [row for row in rows if row["detail"] == "full"]
    chosen = [row for row in whole if row["scaffold"] == AGENTS.get(args.agent, row["scaffold"])]
    if not whole:
        raise UserError("these logs omit some of their calls, so they have no graphs: pass the full trajectories")
    if not chosen:
        found = ", ".join(sorted({row["scaffold"] for row in whole}))
        raise UserError(f"no run of {AGENTS[args.agent]} here, only of {found}: change --agent, or leave it out")
    files = dict(graphectory_layout(args, chosen))
    export_all(args, store, files, synthetic)
    ungraded = sum(store.listed[run_id].resolved is None for run_id in files)
    folders = ", ".join(sorted({str(file.parent.parent) for file in files.values()}))
    notes = {
        "have no known outcome and are marked unsubmitted": ungraded,
        "of other agents are left out": len(whole) - len(chosen),
        "whose logs omit calls are left out": len(rows) - len(whole),
    }
    return [
        f"Wrote {count(len(files), 'graph')} under {folders}.",
        *(f"{count(number, 'run')} {what}." for what, number in notes.items() if number),
    ]


def export_directly(args: argparse.Namespace) -> bool:
    if not args.trajs:
        return False
    if not args.output_dir:
        raise UserError("--trajs needs --output_dir DIR")
    from data.loading import load, store_of

    with tempfile.TemporaryDirectory(prefix="trajlab-") as name:
        inputs = given_inputs(args.trajs, args.eval_report, args.tools, args.parser, Path(name))
        loaded = load(inputs, Path(name), args.workers)
        for problem in loaded.problems:
            print(printable(f"skipped {problem}"), file=sys.stderr)
        for line in export_to_layout(args, store_of(loaded.runs, Path(name)), loaded.runs, inputs.synthetic):
            print(printable(line))
    return True


def system_folders(systems: set[str]) -> dict[str, str]:
    """A name that is no file name, or that differs from another only in case, gets a digest."""
    folded = [system.casefold() for system in systems]
    return {
        system: system
        if system == slug(system) and folded.count(system.casefold()) == 1
        else f"{slug(system)}-{digest(system.encode())[:6]}"
        for system in systems
    }


def run(job: Job) -> None:
    args = job.args
    if args.trajs or args.eval_report or args.tools or args.parser:
        raise UserError(
            "give raw logs and reports to stage 01, or run graphs/20_export.py with --trajs and --output_dir"
        )
    if (args.agent or args.model) and not args.output_dir:
        raise UserError("--agent and --model name folders under --output_dir: give that too")
    store, rows = Store(job.input(INDEX)), read_rows(job.input("runs.csv"))
    whole = [row for row in rows if row["detail"] == "full"]
    if not whole:
        raise NotEnoughData(not_enough("a run whose log holds all its calls", "none"))
    folders = system_folders({row["agent_system"] for row in whole})
    names = {row["run_id"]: f"{folders[row['agent_system']]}/{row['run_id']}.json" for row in whole}
    top = job.output(FOLDER)
    graphs = export_all(args, store, {run_id: top / name for run_id, name in names.items()}, job.manifest.synthetic)
    job.write_table("graphs.csv", [graph | {"file": FOLDER + names[graph["run_id"]]} for graph in graphs])

    job.log.say(
        f"Wrote {count(len(graphs), 'graph')} under {FOLDER}; files/graphs.csv lists them. "
        f"{len(rows) - len(whole):,} runs are left out because their logs omit calls."
    )
    if args.output_dir:
        job.log.bullets(export_to_layout(args, store, rows, job.manifest.synthetic))
    sizes: dict[str, list[Row]] = {}
    for graph in graphs:
        sizes.setdefault(store.listed[graph["run_id"]].agent_system, []).append(graph)
    job.log.table(
        {
            "system": system,
            "graphs": len(own),
            **{f"median {part}": round(median(graph[part] for graph in own)) for part in ("nodes", "edges")},
            "most nodes": max(graph["nodes"] for graph in own),
        }
        for system, own in sorted(sizes.items())
    )
    job.log.say(
        'Load one with networkx.node_link_graph(json.load(file), edges="edges"), or browse them all with '
        "`trajlab serve`. The files hold the runs' text, so share them as you would the logs."
    )


STAGE = Stage(
    __file__, run, reads={"01_load": (INDEX, "runs.csv")}, writes=(FOLDER, "graphs.csv"), add_arguments=add_arguments
)

if __name__ == "__main__":
    STAGE.main(export_directly)
