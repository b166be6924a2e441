"""The ledger keeps every judge's verdicts under `judgements/`, so that running one judge never erases another's.

A judge has one JSONL file for the loaded runs and one for a benchmark's. The first line names the judge and the
format, and each further line is one run's `Judgement`.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import orjson

from judge.verdicts import Category, Flag, Judgement
from trajlab.errors import UserError
from trajlab.files import digest, durable
from trajlab.text import slug

FOLDER = "judgements"
FORMAT_VERSION = 1
OFFLINE = "offline"

# A verdict's origin says where its run came from: stage 01, or the folder given with --data.
LOADED = "loaded"
BENCHMARK = "benchmark"


def judge_name(strategy: str, model: str | None) -> str:
    return OFFLINE if strategy == OFFLINE else f"{model}/{strategy}"


def _judgement_from(line: dict[str, Any]) -> Judgement:
    for flag in line["flags"]:
        flag["category"] = Category(flag["category"])
    line["flags"] = [Flag(**flag) for flag in line["flags"]]
    return Judgement(**line)


def _read(file: Path) -> tuple[str, dict[str, Judgement]]:
    """Return the name of the file's judge, and its judgements by run id."""
    try:
        with file.open("rb") as stream:
            header = orjson.loads(stream.readline())
            if header["format_version"] > FORMAT_VERSION:
                raise UserError(f"{file} was written by a newer trajlab: upgrade, or choose another --out")
            judgements = [_judgement_from(orjson.loads(line)) for line in stream]
        return header["judge"], {judgement.run_id: judgement for judgement in judgements}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{file} is damaged: delete it and run that judge again; its replies are still cached"
        ) from error


def _with_earlier_verdicts(new: Judgement, earlier: Judgement) -> Judgement:
    """Return the new judgement, with the earlier verdict for each call whose request failed this time."""
    unanswered = set(new.unjudged)
    earlier_flags = [flag for flag in earlier.flags if flag.step in unanswered]
    flags = sorted(new.flags + earlier_flags, key=lambda flag: flag.step)
    never_judged = sorted(unanswered.intersection(earlier.unjudged))
    return Judgement(new.run_id, new.calls, flags, never_judged)


def record(out: Path, judge: str, origin: str, judgements: Iterable[Judgement], replace: bool) -> None:
    """Save a judge's verdicts. `origin` is LOADED or BENCHMARK. Unless `replace`, its verdicts on other runs stay."""
    file = out / FOLDER / "verdicts" / f"{slug(judge)}-{digest(judge.encode())[:6]}.{origin}.jsonl"
    by_run: dict[str, Judgement] = {}
    if file.exists() and not replace:
        _, by_run = _read(file)
    for judgement in judgements:
        earlier = by_run.get(judgement.run_id)
        if earlier and judgement.unjudged:
            judgement = _with_earlier_verdicts(judgement, earlier)
        by_run[judgement.run_id] = judgement

    header = {"format_version": FORMAT_VERSION, "judge": judge}
    with durable(file) as scratch, scratch.open("wb") as stream:
        for line in (header, *by_run.values()):
            stream.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


def everything(out: Path, origin: str | None = None) -> Iterator[tuple[str, Judgement]]:
    """Yield each saved judgement with its judge's name. With an `origin`, yield only those of that origin."""
    pattern = f"*.{origin}.jsonl" if origin else "*.jsonl"
    by_judge: dict[str, dict[str, Judgement]] = {}
    for file in sorted((out / FOLDER / "verdicts").glob(pattern)):
        judge, by_run = _read(file)
        by_judge.setdefault(judge, {}).update(by_run)
    for judge, by_run in sorted(by_judge.items()):
        for judgement in by_run.values():
            yield judge, judgement
