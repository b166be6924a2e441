"""Capture files: a run's vectors at its decision points, with all that is needed to trust them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.inference.points import Point
from trajlab.files import digest, durable
from trajlab.tables import write_table
from trajlab.text import slug

if TYPE_CHECKING:
    from torch import Tensor

    from harness.inference.stream import Stream

FOLDER = "captures"
FORMAT_VERSION = 1
TOKENS = "token_ids"
INDEX_COLUMNS = ("run_id", "file", "instance_id", "model", "origin", "points")
# A vector's name holds its turn, point, position and layer, as in t003_pre_tool_bash_p001207_L31.
_KEY = re.compile(
    r"""
    t(\d+)          # the turn
    _([a-z_]+)      # the decision point
    _p(\d+)         # the token's position
    _L(\d+)         # the layer
    (?:__dup\d+)?   # the original harness adds this to a name that occurs twice
    """,
    re.VERBOSE,
)
_SIZE_BYTES = 8  # a safetensors file starts with the size of its JSON header
_MAX_HEADER = 100_000_000  # bytes


class DamagedCapture(Exception):
    pass


def key_of(point: Point, layer: int) -> str:
    return f"t{point.turn:03d}_{point.label}_p{point.position:06d}_L{layer:02d}"


@dataclass
class Capture:
    token_ids: list[int] = field(default_factory=list)
    turn_of_step: list[int] = field(default_factory=list)
    points: list[Point] = field(default_factory=list)
    vectors: dict[str, Tensor] = field(default_factory=dict)

    def add(self, stream: Stream, points: Sequence[Point]) -> None:
        """Move these points' vectors out of the stream, which then forgets all the vectors that it kept."""
        for layer, rows in stream.take([point.position for point in points]).items():
            for point, row in zip(points, rows, strict=True):
                self.vectors[key_of(point, layer)] = row.clone()
        self.points += points


@dataclass(frozen=True)
class Header:
    """What a capture file says about itself.

    The original harness's files have an empty `about`, and count positions from the start of each turn.
    """

    file: Path
    about: dict[str, Any]
    keys: dict[str, tuple[Point, int]]  # each vector's point and layer, by its name
    width: int


def _stored_point(point: Point, tokens: Sequence[int]) -> dict[str, Any]:
    following = point.position + 1
    next_token = tokens[following] if following < len(tokens) else None
    return {**asdict(point), "token_id": tokens[point.position], "next_token_id": next_token}


def with_sorted_header(content: bytes) -> bytes:
    """Return a safetensors file's bytes with its header in a fixed order, so that equal files have equal checksums.

    The library writes the metadata in an order that differs from process to process.
    """
    header_end = _SIZE_BYTES + int.from_bytes(content[:_SIZE_BYTES], "little")
    entries = json.loads(content[_SIZE_BYTES:header_end])
    header = json.dumps(entries, sort_keys=True, separators=(",", ":")).encode()
    header += b" " * (-len(header) % _SIZE_BYTES)  # The tensors must start at a multiple of eight bytes.
    return len(header).to_bytes(_SIZE_BYTES, "little") + header + content[header_end:]


def save(file: Path, capture: Capture, about: dict[str, Any]) -> None:
    import torch
    from safetensors.torch import save as serialised

    points = [_stored_point(point, capture.token_ids) for point in capture.points]
    whole = {"format_version": FORMAT_VERSION, **about, "turn_of_step": capture.turn_of_step, "points": points}
    # The main facts are repeated as plain strings, for other programs that read safetensors.
    metadata = {name: str(about[name]) for name in ("run_id", "instance_id", "model", "dtype", "template_hash")}
    metadata["trajlab"] = json.dumps(whole)
    tensors = {**capture.vectors, TOKENS: torch.tensor(capture.token_ids, dtype=torch.int32)}
    with durable(file) as scratch:
        scratch.write_bytes(with_sorted_header(serialised(tensors, metadata)))


def _vector_keys(names: Iterable[str], about: dict[str, Any]) -> dict[str, tuple[Point, int]]:
    """Return the point and the layer of each name that is a vector's. Where no step is stored, it is the turn."""
    steps = {(point["label"], point["position"]): point["step"] for point in about.get("points", ())}
    keys = {}
    for name in names:
        if match := _KEY.fullmatch(name):
            turn = int(match[1])
            label = match[2]
            position = int(match[3])
            layer = int(match[4])
            keys[name] = (Point(turn, label, position, steps.get((label, position), turn)), layer)
    return keys


def read_header(file: Path) -> Header:
    """Read a capture's header without importing torch, and check that the file is as long as the header says."""
    try:
        with file.open("rb") as stream:
            header_size = int.from_bytes(stream.read(_SIZE_BYTES), "little")
            entries = json.loads(stream.read(min(header_size, _MAX_HEADER)))
        metadata = entries.pop("__metadata__", None) or {}
        about = json.loads(metadata.get("trajlab", "{}"))
        if about.get("format_version", 0) > FORMAT_VERSION:
            raise DamagedCapture("written by a newer trajlab")
        data_size = max((entry["data_offsets"][1] for entry in entries.values()), default=0)
        if _SIZE_BYTES + header_size + data_size != file.stat().st_size:
            raise DamagedCapture("cut short")
        keys = _vector_keys(entries, about)
        shapes = {tuple(entries[key]["shape"]) for key in keys} or {(0,)}
        # Either line raises ValueError unless all vectors have the same single dimension.
        (shape,) = shapes
        (width,) = shape
    except OSError as error:
        raise DamagedCapture(f"unreadable: {error.strerror}") from error
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise DamagedCapture("no capture file, or a damaged one") from error
    if not keys and not about:
        raise DamagedCapture("holds no vector with a capture's name")
    return Header(file, about, keys, width)


def load_tensors(file: Path, keys: Sequence[str]) -> list[Tensor]:
    from safetensors import SafetensorError, safe_open

    try:
        with safe_open(file, "pt") as tensors:
            return [tensors.get_tensor(key) for key in keys]
    except (SafetensorError, OSError) as error:
        raise DamagedCapture(str(error)) from error


def about_of(file: Path) -> dict[str, Any]:
    """Return a capture's metadata, or an empty dict if the file is missing or damaged and so has to be made anew."""
    try:
        return read_header(file).about
    except DamagedCapture:
        return {}


def file_for(out: Path, instance_id: str, slot: str) -> Path:
    """Return the file for `slot`, which names one model's capture of one attempt.

    A task's first capture is named after the task alone. Later ones get a digest of their slot as well.
    """
    plain = out / FOLDER / f"{slug(instance_id, 200)}.safetensors"
    with_digest = plain.with_suffix(f".{digest(slot.encode())[:8]}.safetensors")
    if with_digest.exists():
        return with_digest
    is_taken = plain.exists() and about_of(plain).get("slot") != slot
    return with_digest if is_taken else plain


def _index_rows(folder: Path) -> Iterator[dict[str, Any]]:
    for file in sorted(folder.glob("*.safetensors")):
        if about := about_of(file):
            yield about | {"file": file.name, "points": len(about["points"])}


def write_index(out: Path) -> None:
    write_table(out / FOLDER / "index.csv", _index_rows(out / FOLDER), INDEX_COLUMNS)
