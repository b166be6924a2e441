"""The built-in readers. A format is told by its content, in this order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from data.decoding import Entry
from data.readers import codex_exec, mini_swe_agent, openhands_completions, openhands_events, swe_agent
from data.readers.transcript import Transcript


@dataclass(frozen=True)
class Reader:
    name: str
    recognises: Callable[[Any], bool]
    read: Callable[[Sequence[Entry]], Iterable[Transcript]]
    # Whether a run spans all the entries of its source. If not, `read` gets them one at a time.
    gathers: bool = False


READERS = (
    Reader("mini-swe-agent", mini_swe_agent.recognises, mini_swe_agent.read),
    Reader("swe-agent", swe_agent.recognises, swe_agent.read),
    Reader("openhands-events", openhands_events.recognises, openhands_events.read),
    Reader("openhands-completions", openhands_completions.recognises, openhands_completions.read, gathers=True),
    Reader("codex-exec", codex_exec.recognises, codex_exec.read, gathers=True),
)


def reader_for(value: Any) -> Reader | None:
    return next((reader for reader in READERS if reader.recognises(value)), None)
