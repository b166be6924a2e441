"""What a run's task was about, in a form small enough to keep for every run: digests of its prompt and reference."""

import re
import zlib
from array import array
from base64 import b64decode, b64encode
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from data.readers.values import id_from_name
from data.record import Grading, Message, Run
from data.rows import TaskContent
from trajlab.files import digest

# Matches an opening that is too slight to be a task: one or two words in Latin letters, such as "Hi there!".
_GREETING = re.compile(
    r"[\s.,!?]* (?: [a-z']{1,20} [\s.,!?]+ )? [a-z']{0,20} [\s.,!?]{0,5}", re.VERBOSE | re.IGNORECASE
)
_LONGEST_GREETING = 50  # characters
_END_WORDS = 3  # A sentence is also known by so many first and last words, since a scaffold may add words around it.
_MAX_LINES = 250  # from each end of a prompt
_MAX_SENTENCES = 200  # of one line
_MAX_CHARACTERS = 20_000  # of one line
_MIN_REPLIES = 2  # A user who answers the agent this often holds a conversation.
_DIGEST_LENGTH = 16
_SENTENCE_END = re.compile(
    r"""
      [.:?!] (?=[\s<`"])
    | [<>]                    # Scaffolds put a task between tags.
    | [\u3002\uff01\uff1f]    # These end Chinese and Japanese sentences.
    """,
    re.VERBOSE,
)
_GENERIC_WORD = r"""
    (?: runs? | outputs? | results? | logs? | traj(?:s|ectory|ectories)? | traces? | transcripts? | messages | events
      | chats? | conversations? | sessions? | history | data | agent | rollouts? | episodes? | samples? | examples?
      | tasks? | problems? | questions? | q | items? | rows? | cases? | tests? | train | instance | id )
"""
_GENERIC_NAME = re.compile(_GENERIC_WORD, re.VERBOSE | re.IGNORECASE)
# Matches an id that only counts: "7", "task-7", "run_007".
_NUMBERED_NAME = re.compile(rf"(?: {_GENERIC_WORD} [-_\ ]? )? \d+", re.VERBOSE | re.IGNORECASE)

# How much an id says about its task.
NAME = "name"  # such as django__django-11099
NUMBER = "number"  # a stated position, which means one task only within one numbering
MADE_UP = "made up"  # a line's number or a generic file name, which means nothing


def _kind_of_id(run: Run, has_content: bool) -> str:
    file_name = id_from_name(Path(run.source))
    before_number, _, number = run.instance_id.rpartition("-")
    if run.id_is_made_up or _GENERIC_NAME.fullmatch(run.instance_id):
        return MADE_UP
    # A reader may not have marked `runs-7` as a line of runs.jsonl, so such an id holds only if content can check it.
    if before_number == file_name and number.isdecimal() and not run.repository:
        return NUMBER if has_content else MADE_UP
    return NUMBER if _NUMBERED_NAME.fullmatch(run.instance_id) else NAME


def _user_turns(run: Run) -> list[list[Message]]:
    """Return what the user said, as one list of messages for each time that the agent was waiting."""
    results = {step.result_message for step in run.steps}
    turns: list[list[Message]] = [[]]
    for index, message in enumerate(run.messages):
        if message.demonstration:
            continue
        if message.role == "user" and index not in results:
            turns[-1].append(message)
        elif message.role == "assistant" and turns[-1]:
            turns.append([])
    return [turn for turn in turns if turn]


def _prompt(run: Run, turns: list[list[Message]]) -> str:
    """Return the text that sets the task: the user's opening, and more only if that is a greeting. It may be empty."""
    system_messages = [message for message in run.messages if message.role == "system"]
    prompt = ""
    for messages in (*turns[:2], system_messages[:1]):
        prompt = "\n".join([prompt, *(message.text for message in messages)]).strip()
        if len(prompt) > _LONGEST_GREETING or not _GREETING.fullmatch(prompt):
            return prompt
    return ""


@lru_cache(maxsize=2048)  # Most lines are the scaffold's, and come again in every run.
def _checksums(line: str) -> tuple[int, ...]:
    """Return a checksum for each sentence of the line, and for its first and its last words."""
    checksums = []
    for sentence in _SENTENCE_END.split(line.lower() + " ")[:_MAX_SENTENCES]:
        if words := sentence.encode(errors="replace").split():
            for part in (words, words[:_END_WORDS], words[-_END_WORDS:]):
                checksums.append(zlib.crc32(b" ".join(part)))
    return tuple(checksums)


def _pieces(prompt: str) -> str:
    """Return the checksums of the prompt's sentences, packed as text. The middle of a long prompt is left out."""
    lines = prompt.split("\n")
    if len(lines) > 2 * _MAX_LINES:
        lines = lines[:_MAX_LINES] + lines[-_MAX_LINES:]
    checksums: set[int] = set()
    for line in set(lines):
        checksums.update(_checksums(line[:_MAX_CHARACTERS]))
    return b64encode(array("I", sorted(checksums))).decode()


def pieces_of(content: TaskContent) -> frozenset[int]:
    return frozenset(array("I", b64decode(content["pieces"])))


def _digest_of(value: Any) -> str:
    return digest(orjson.dumps(value, option=orjson.OPT_SORT_KEYS, default=str))[:_DIGEST_LENGTH] if value else ""


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _share_mentioned(run: Run, arguments: list[Any]) -> float:
    """Return the share of the reference's values, such as an order's number, that come up in the run."""
    values = set(_texts_in(arguments))
    if not values:
        return 0
    text = "\n".join(message.text for message in run.messages if message.role != "system")
    return sum(value in text for value in values) / len(values)


def task_content(run: Run, grading: Grading) -> TaskContent:
    turns = _user_turns(run)
    prompt = _prompt(run, turns)
    calls = [(action.get("name"), action.get("arguments")) for action in grading.reference_actions]
    action_ids = [action.get("action_id") for action in grading.reference_actions]
    kind_of_id = _kind_of_id(run, has_content=bool(prompt or calls))
    # "Solve django-11099, which is described in TASK.md" is a scaffold's sentence, and without the name it shows so.
    nameless_prompt = prompt.replace(run.instance_id, "") if kind_of_id == NAME else prompt
    return {
        "kind_of_id": kind_of_id,
        "prompt": _digest_of(" ".join(prompt.encode(errors="replace").decode().split())),
        "pieces": _pieces(nameless_prompt),
        "is_conversation": len(turns) > _MIN_REPLIES,
        "reference": _digest_of(calls),
        "labelled_reference": _digest_of([calls, action_ids]) if any(action_ids) else "",
        "reference_mentioned": _share_mentioned(run, [arguments for _, arguments in calls]),
    }
