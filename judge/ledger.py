"""Every judge's verdicts, kept under `judgements/`, so that one judge's run never erases another's."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson

from judge.verdicts import Category, Flag, Judgement
from trajlab.errors import UserError
from trajlab.files import atomic, digest
from trajlab.text import slug

FOLDER = "judgements"
FORMAT_VERSION = 1
OFFLINE = "offline"


def judge_name(strategy: str, model: str | None) -> str:
    return OFFLINE if strategy == OFFLINE else f"{model}/{strategy}"


def _read(file: Path) -> tuple[str, dict[str, Judgement]]:
    try:
        with file.open("rb") as stream:
            head, lines = orjson.loads(stream.readline()), map(orjson.loads, stream)
            if head["format_version"] > FORMAT_VERSION:
                raise UserError(f"{file} was written by a newer trajlab: upgrade, or choose another --out")
            judgements = [
                Judgement(
                    **line
                    | {"flags": [Flag(**flag | {"category": Category(flag["category"])}) for flag in line["flags"]]}
                )
                for line in lines
            ]
        return head["judge"], {judgement.run_id: judgement for judgement in judgements}
    except (ValueError, KeyError, TypeError) as error:
        raise UserError(
            f"{file} is damaged: delete it and run that judge again; its replies are still cached"
        ) from error


def record(out: Path, judge: str, origin: str, judgements: Iterable[Judgement], replace: bool) -> None:
    """`origin` is `loaded` or `benchmark`. Unless `replace`, the judge's verdicts on other runs stay."""
    file = out / FOLDER / "verdicts" / f"{slug(judge)}-{digest(judge.encode())[:6]}.{origin}.jsonl"
    kept = _read(file)[1] if file.exists() and not replace else {}
    for new in judgements:
        old = kept.get(new.run_id)
        if old and new.unjudged:  # a failed request does not unmake a verdict
            lost = set(new.unjudged)
            flags = sorted([*new.flags, *(flag for flag in old.flags if flag.step in lost)], key=lambda flag: flag.step)
            new = Judgement(new.run_id, new.calls, flags, sorted(lost.intersection(old.unjudged)))
        kept[new.run_id] = new
    with atomic(file) as scratch, scratch.open("wb") as stream:
        for line in ({"format_version": FORMAT_VERSION, "judge": judge}, *kept.values()):
            stream.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


def everything(out: Path) -> Iterator[tuple[str, Judgement]]:
    judges: dict[str, dict[str, Judgement]] = {}
    for file in sorted((out / FOLDER / "verdicts").glob("*.jsonl")):
        judge, judgements = _read(file)
        judges.setdefault(judge, {}).update(judgements)
    for judge, judgements in sorted(judges.items()):
        yield from ((judge, judgement) for judgement in judgements.values())
