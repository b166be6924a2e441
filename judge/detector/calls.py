"""What a call does to the world, how it ended, and when two calls ask for the same thing."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache

import orjson

from data.actions.identity import identity
from data.actions.interpret import named_arguments
from data.record import LOOKING_KINDS, NO_WORK_KINDS, Action, Kind, Status, Step


class Effect(IntEnum):
    """What a call does to the world, from least to most. A step has the highest effect among its actions."""

    NONE = auto()  # such as cd or echo
    LOOKUP = auto()  # views or searches
    CHECK = auto()  # runs tests or a linter, or asks git: it informs and changes nothing that matters
    EDIT = auto()  # changes named files
    WRITE = auto()  # a tool whose name says that it changes something
    UNKNOWN = auto()  # a script, an install, a change of git's state, or a tool whose name says nothing


# The effect of a tool that trajlab has no rule for is guessed from the first of these everyday verbs in its name.
_READS = frozenset(
    """get list search find read fetch lookup look query view show describe retrieve check count inspect browse grep
    locate calculate calculator compute convert estimate preview peek scan ls cat is has can info details
    status""".split()
)
_WRITES = frozenset(
    """set add create update delete remove cancel book send post put patch write edit modify change make insert move
    copy rename submit transfer pay buy sell return exchange refund reset toggle enable disable start stop restart
    reboot resume suspend grant revoke assign apply save upload install schedule reserve place close mark approve
    reject connect disconnect register append replace clear drop execute run click type""".split()
)
_VAGUE_WRITES = ("run", "execute", "click", "type")  # there is no telling what such a tool changes
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # "getHTTPStatus" has the words get, HTTP and Status

# These match a JSON string that opens with an SQL statement, as in {"query": "DELETE FROM loans"}.
_SQL_WRITE = re.compile(r'"\s*(?:insert into|update \S+ set|delete from|(?:create|drop|alter) table)\b', re.IGNORECASE)
_SQL_READ = re.compile(r'"\s*(?:select|show|describe|explain)\s', re.IGNORECASE)

# Shell commands that neither inform nor change anything, and then those that only inform.
_SILENT = frozenset({"cd", "pushd", "popd", "echo", "printf", "true", "false", ":", "comment", "set", "exit", "clear"})
_ASKING = frozenset(
    """pwd which whereis type command env printenv whoami id uname hostname nproc realpath readlink basename dirname
    test [ locale man help""".split()
)
_GIT_ASKS = frozenset({"status", "diff", "log", "show", "blame", "rev-parse", "describe", "shortlog", "rev-list"})
_PACKAGE_ASKS = frozenset({"list", "show", "freeze", "ls", "info"})

# How the result of a tool opens if the call failed. This is for logs that do not mark errors themselves.
_ERROR_REPLY = re.compile(
    r"""
    \W{0,3}
    (?:
        (?:tool|api|http|server|internal|runtime)?error\b                 # Error: no such id
        (?!["']?\s*:\s*(?:null|none|false|0\b|""|\[\]))                   # but not {"error": null}
      | [\w.]+(?:Error|Exception)\b                                       # db.TimeoutError
      | (?-i:E[A-Z]{4,}:)                                                 # ENOENT:
      | no\ such\b | permission\ denied | traceback\b | exception\b
      | fail(?:ed|ure)\b(?!["']?\s*:\s*(?:0|false))                       # Failed, but not {"failed": 0}
      | (?:unable\ to|could\ not|cannot|invalid)\b
      | (?:HTTP\S*\ )?[45]\d\d:?\ (?:bad|unauth|forbid|not\ f|too\ m|inter|serv|gate)  # HTTP 404 Not Found
      | .{0,120}"(?:status|result)":\s*"(?:error|fail)                    # {"id": 7, "status": "failed"}
      | .{0,120}"(?:success|ok)":\s*false                                 # {"id": 7, "ok": false}
      | .{0,120}"error":\s*(?:true|"[^"]|\{\s*")                          # {"id": 7, "error": "no access"}
    )
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
# The words of a passing fault, which is one that may be gone when the call is tried again, in lower case.
# Patterns that each open with a fixed word are searched several times faster than one pattern of them all.
_PASSING = [
    re.compile(pattern)
    for pattern in (
        *(r"timed?[ -]?out", "temporar", "try again", "retry", "deadline exceeded"),
        *(r"rate.?limit", "too many requests", "unavailable", "overloaded", "throttl"),
        r"connection ?(?:reset|refused|aborted|closed|error|lost|failed)",
        *(r"network (?:error|is unreach)", "bad gateway", r"internal (?:server )?error"),
        *("econn", "eai_again", "is locked", r"busy\b(?<!\wbusy)", "broken pipe"),
        *(label + r"\W{0,4}(?:429|50[0234])\b" for label in ("http", "status", "code", "error")),  # status: 503
    )
]
_SHORT_REPLY = 300  # the patterns above read this many characters of a result's start or of its end


def name_words(tool: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(tool)]


def _is_tool_call(action: Action) -> bool:
    """Return whether an action calls an API's function, rather than a shell command or a file tool."""
    return action.is_unknown_tool or (action.kind is Kind.NETWORK and not action.is_shell_command)


@lru_cache(maxsize=4096)
def _effect_by_name(tool: str) -> Effect:
    for separator in ("/", "__", "."):  # drop a prefix, as in "mcp__library__get_book"
        tool = tool.rpartition(separator)[2]
    words = name_words(tool)
    verbs = [word for word in words if word in _READS or word in _WRITES]
    if not verbs or verbs[0] in _VAGUE_WRITES:
        return Effect.UNKNOWN
    joins_two_verbs = len(verbs) > 1 and ("and" in words or "or" in words)  # as in "get_or_create"
    if verbs[0] in _WRITES or (joins_two_verbs and verbs[1] in _WRITES):
        return Effect.WRITE
    if words[:2] in (["check", "in"], ["check", "out"]):
        return Effect.UNKNOWN
    return Effect.LOOKUP


def effect_of(action: Action) -> Effect:
    if action.status is Status.SKIPPED or action.kind in NO_WORK_KINDS:
        return Effect.NONE
    if ">" in action.args:  # it saves its output
        return Effect.UNKNOWN
    if action.kind in LOOKING_KINDS:
        return Effect.LOOKUP
    if action.kind is Kind.EDIT:
        return Effect.EDIT if action.paths and action.command != "git" else Effect.UNKNOWN
    if action.kind is Kind.TEST:
        return Effect.UNKNOWN if action.subcommand in ("script", "inline") else Effect.CHECK
    if action.kind is Kind.VCS:
        return Effect.CHECK if action.subcommand in _GIT_ASKS else Effect.UNKNOWN
    if action.kind is Kind.HOUSEKEEPING:
        if action.command in _SILENT:
            return Effect.NONE
        only_asks = action.command in _ASKING or action.subcommand in _PACKAGE_ASKS or action.args == ["--version"]
        return Effect.CHECK if only_asks else Effect.UNKNOWN
    return _effect_by_name(action.command) if _is_tool_call(action) else Effect.UNKNOWN


@dataclass(slots=True)
class Call:
    """A step that could be redundant, with what the detector's rules need to know about it."""

    number: int
    step: Step
    result: str  # empty if none was logged
    actions: list[Action]  # the step's actions that have an effect
    effect: Effect
    key: Hashable  # two calls with equal keys ask for the same thing
    is_tool: bool  # whether it calls an API's function, rather than a shell command or a file tool
    failed: bool
    passing: bool  # whether its result reads like a passing fault, such as a timeout


@lru_cache(maxsize=16_384)  # short results recur, and stage 31 judges many copies of each run
def _reads_like_passing_fault(end_of_result: str) -> bool:
    lowered = end_of_result.lower()
    return any(pattern.search(lowered) for pattern in _PASSING)


def _tool_key(step: Step) -> Hashable:
    named = named_arguments(step)
    if named is None:
        return step.tool, step.arguments.strip()
    return step.tool, orjson.dumps(named, option=orjson.OPT_SORT_KEYS)


def _command_key(step: Step, root: str) -> Hashable:
    """Return the identities of a step's actions. One that was skipped still belongs to what was asked.

    A program may behave differently in another folder, so its folder is a part of what was asked.
    """
    return tuple(
        (identity(action, step, root), action.cwd if action.kind is Kind.RUN else "")
        for action in step.actions
        if action.command not in _SILENT or action.kind is not Kind.HOUSEKEEPING
    )


def _effect_with_sql(effect: Effect, arguments: str) -> Effect:
    """Return a tool's effect, corrected by any SQL among its arguments."""
    if effect is not Effect.WRITE and _SQL_WRITE.search(arguments):
        return Effect.WRITE
    if effect is Effect.UNKNOWN and _SQL_READ.search(arguments):
        return Effect.LOOKUP
    return effect


def call_of(number: int, step: Step, root: str) -> Call:
    """Describe a step for the detector. `root` is the repository's folder, so that paths can be compared."""
    result = step.result or ""
    actions = []
    effect = Effect.NONE
    for action in step.actions:
        action_effect = effect_of(action)
        if action_effect is Effect.NONE:
            continue
        actions.append(action)
        if action_effect > effect:
            effect = action_effect

    failed = step.timed_out or any(action.went_wrong for action in step.actions)
    is_tool = all(map(_is_tool_call, step.actions))
    if is_tool:
        key = _tool_key(step)
        effect = _effect_with_sql(effect, step.arguments)
        failed = failed or bool(_ERROR_REPLY.match(result[:_SHORT_REPLY]))
    else:
        key = _command_key(step, root)

    # The long result of a call that worked may mention a timeout without being one.
    may_be_fault = failed or len(result) <= _SHORT_REPLY
    passing = step.timed_out or (may_be_fault and _reads_like_passing_fault(result[-_SHORT_REPLY:]))
    return Call(number, step, result, actions, effect, key, is_tool, failed, passing)
