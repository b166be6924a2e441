"""Share out the parsing of the sources among the workers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from data.actions.tool_rules import ToolRules
from data.loading.bundles import Source
from data.loading.inputs import Inputs
from data.loading.shard_cache import code_key, ingest, ingest_to_memory
from data.record import Run
from data.rows import Summary
from data.store import SHARDS
from trajlab.parallel import parallel_map

Hold = Callable[[Run], Any]


def summarise(
    sources: list[Source], inputs: Inputs, rules: ToolRules, out: Path, workers: int, hold: Hold | None, force: bool
) -> list[Summary]:
    """Return a summary for each source, in their order."""
    if hold:
        options = (rules, inputs.parser, hold, inputs.outcome_column)
        return list(parallel_map(ingest_to_memory, sources, *options, workers=workers, label="reading"))
    folder = out.absolute() / SHARDS
    folder.mkdir(parents=True, exist_ok=True)
    code = code_key(rules, inputs.parser)
    store_options = (folder, rules, inputs.parser, code, force, inputs.outcome_column)
    return list(parallel_map(ingest, sources, *store_options, workers=workers, label="reading"))
