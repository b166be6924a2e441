"""Find out what the store lacks, share out its parsing among the workers, and give each source its summary."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data.actions.tool_rules import ToolRules
from data.files.limits import MEGABYTE
from data.loading.bundles import Source
from data.loading.by_line import lines_to_parse
from data.loading.inputs import Inputs
from data.loading.shard_cache import Part, code_key, ingest_to_memory, joined, may_reuse, store_parts, whole_part
from data.loading.shard_files import Shard, StoredPart, move_to_new_shard, read_line_keys, read_shards, write_line_keys
from data.record import Run
from data.rows import Summary
from data.store import SHARDS
from trajlab.parallel import parallel_map

Hold = Callable[[Run], Any]

# One worker parses a shard's parts. Larger shards would leave workers idle, and cost more to copy when a part changes.
_PARTS_PER_SHARD = 64
_BYTES_PER_SHARD = 8 * MEGABYTE  # of input
_FEWEST_SHARDS = 16  # so that a small input is shared among the workers too
_WORTH_A_WORKER = 8 * MEGABYTE  # The built-in readers parse less than this before a worker has started.


def _groups(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """Yield the parts of each new shard. They are neighbours, because stages read the runs in this order."""
    most_parts = min(_PARTS_PER_SHARD, len(parts) // _FEWEST_SHARDS)
    group: list[Part] = []
    size = 0
    for part in parts:
        if group and (len(group) >= most_parts or size + part.size > _BYTES_PER_SHARD):
            yield group
            group = []
            size = 0
        group.append(part)
        size += part.size
    if group:
        yield group


@dataclass
class _Stock:
    """The parts that the store holds, and the way to add to them."""

    folder: Path
    rules: ToolRules
    inputs: Inputs
    code: str
    workers: int
    shards: list[Shard] = field(default_factory=list)
    parts: dict[str, StoredPart] = field(default_factory=dict)  # by their keys

    def take_in_stored(self) -> None:
        self.shards = list(read_shards(self.folder, self.code))
        for shard in self.shards:
            self.parts |= {part.summary.key: part for part in shard if may_reuse(part.summary, self.inputs.parser)}

    def has(self, keys: Sequence[str]) -> bool:
        return all(key in self.parts for key in keys)

    def parse(self, parts: Sequence[Part]) -> None:
        """Add those of the parts that are new. A line that cannot be parsed by itself stays missing."""
        new_parts = [part for part in parts if part.key not in self.parts]
        is_small_addition = bool(self.parts) and sum(part.size for part in new_parts) < _WORTH_A_WORKER
        workers = 1 if is_small_addition and not self.inputs.parser else self.workers
        groups = list(_groups(new_parts))
        options = (self.folder, self.rules, self.inputs.parser, self.code, self.inputs.outcome_column)
        sizes = list(map(len, groups))
        for shard in parallel_map(store_parts, groups, *options, workers=workers, label="reading", sizes=sizes):
            self.shards.append(shard)
            self.parts |= {part.summary.key: part for part in shard}

    def keep_only(self, keys: set[str]) -> None:
        """Move these parts out of shards that also hold others, so that a deleted log's text leaves the store."""
        for shard in self.shards:
            wanted = [part for part in shard if part.summary.key in keys and self.parts[part.summary.key] is part]
            if 0 < len(wanted) < len(shard):
                move_to_new_shard(wanted, self.folder, self.code)


def _parts_of(whole: Part, stock: _Stock) -> list[Part]:
    """Return a part for each line of a file of runs, and otherwise the whole. A user's parser is given whole files."""
    lines = [] if stock.inputs.parser else lines_to_parse(whole.source, whole.size)
    return [whole.of_line(line, stock.code) for line in lines] or [whole]


def _stored_keys(whole: Part, stock: _Stock) -> list[str]:
    """Return the keys of the source's parts, if it has not changed since they were stored."""
    if whole.key in stock.parts:
        return [whole.key]
    line_keys = read_line_keys(stock.folder, whole.key) if stock.parts else []
    return line_keys if stock.has(line_keys) else []


def _bring_up_to_date(wholes: Sequence[Part], stock: _Stock) -> dict[str, list[str]]:
    """Parse what is new, and return the keys of each source's parts, by the source's key."""
    keys_of = {whole.key: _stored_keys(whole, stock) for whole in wholes}
    changed = [whole for whole in wholes if not keys_of[whole.key]]
    parts_of = {whole.key: _parts_of(whole, stock) for whole in changed}
    stock.parse([part for parts in parts_of.values() for part in parts])

    mixed = []  # the files that open with a run, but have a later line that cannot be parsed by itself
    for whole in changed:
        keys = [part.key for part in parts_of[whole.key]]
        if not stock.has(keys):
            mixed.append(whole)
            keys = [whole.key]
        elif keys != [whole.key]:
            write_line_keys(stock.folder, whole.key, keys)
        keys_of[whole.key] = keys
    stock.parse(mixed)
    return keys_of


def summarise(
    sources: list[Source], inputs: Inputs, rules: ToolRules, out: Path, workers: int, hold: Hold | None, force: bool
) -> list[Summary]:
    """Return a summary for each source, in their order."""
    if hold:
        options = (rules, inputs.parser, hold, inputs.outcome_column)
        return list(parallel_map(ingest_to_memory, sources, *options, workers=workers, label="reading"))
    folder = out.absolute() / SHARDS
    folder.mkdir(parents=True, exist_ok=True)
    stock = _Stock(folder, rules, inputs, code_key(rules, inputs.parser) + inputs.outcome_column, workers)
    if not force:
        stock.take_in_stored()
    wholes = [whole_part(source, stock.code) for source in sources]
    keys_of = _bring_up_to_date(wholes, stock)
    stock.keep_only({key for keys in keys_of.values() for key in keys})
    return [joined(whole.key, [stock.parts[key] for key in keys_of[whole.key]]) for whole in wholes]
