"""Find the calls whose answer was already known, and the failures: the duplicated, abnormal and incorrect steps.

The numbers from 0 to 1 are each rule's confidence. A suspicion under `offline.FLAGGED` does not become a flag.
"""

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field

from data.actions.endings import runs_code
from data.events import Said
from data.record import Kind, Status
from judge.detector.calls import Call, Effect
from judge.detector.knowledge import Knowledge as Knowledge
from judge.verdicts import Category, Flag

# Parts of a result that differ from one call to the next without meaning anything.
_VOLATILE = re.compile(
    r"""
      \b\d+\.\d+\ ?(?:s|ms|seconds)\b  # a timing: 0.57s
    | \b0x[0-9a-f]{6,}\b               # an address in memory: 0x7f3a2c
    | "(?:request_?id|trace_?id|latency\w*|elapsed\w*|took|(?:fetched|retrieved|queried)_?at)"
      :\s*[^,}]+                       # a field about the request itself: "request_id": "a1"
    """,
    re.VERBOSE | re.IGNORECASE,
)
_MAX_VOLATILE_LENGTH = 200  # two results whose lengths differ by more are never the same

# A traceback that ends in one of these errors, in code that was typed into the command, shows a slip of the agent.
_OWN_BUG = re.compile(r"^(?:SyntaxError|IndentationError|NameError)\b.*\s*\Z", re.MULTILINE)
_TRACED_FILE = re.compile(r'^ *File "([^"]+)"', re.MULTILINE)
_INLINE_CODE = ("<string>", "<stdin>")
_ERROR_TAIL = 1500  # characters at the end of a result that are searched for its error

# A short message with such a word, like "Please check again.", asks for a repeat.
_ASKED_AGAIN = re.compile(r"\b(?:again|re-?check|refresh|another|still|any (?:news|update))\b", re.IGNORECASE)
_SHORT_MESSAGE = 300  # characters

# These commands fail in order to say no, as `ls a` does when there is no `a`.
_EXISTENCE_CHECKS = frozenset({"ls", "stat", "test", "[", "which", "type", "command", "pgrep"})
_SPARE_ERROR_LINES = 2  # an error message may take this many lines more than one for each command that failed

_MIN_TELLING = 60  # characters; a shorter result, such as "not found", may answer two different questions alike


@dataclass
class Repeats:
    flags: dict[int, Flag] = field(default_factory=dict)  # by step
    rechecks: set[int] = field(default_factory=set)  # the steps of repeats that had a reason, or brought news


def _same_result(first: Call, second: Call) -> bool:
    if abs(len(first.result) - len(second.result)) > _MAX_VOLATILE_LENGTH:
        return False
    if first.result == second.result:
        return True
    return _VOLATILE.sub("", first.result).split() == _VOLATILE.sub("", second.result).split()


def _waits(call: Call) -> bool:
    """Return whether a call lets time pass. The same call again then waits longer, which a slow job may need."""
    return any(action.command in ("sleep", "wait") for action in call.step.actions)


def _is_bug_in_inline_code(error_text: str) -> bool:
    if not _OWN_BUG.search(error_text):
        return False
    traced_files = _TRACED_FILE.findall(error_text)
    return bool(traced_files) and traced_files[-1] in _INLINE_CODE


def _own_fault(call: Call) -> tuple[float, str]:
    """Return how surely a failed call was a mistake, and why. A failing test or experiment is an answer instead."""
    # This is narrower than `went_wrong`, since a mere suspect in a failed chain may have done its job.
    failures = [action for action in call.step.actions if action.status in (Status.FAILED, Status.COULD_NOT_RUN)]
    if call.is_tool:
        if call.passing:
            return 0.6, "it failed, and no retry worked"
        confidence = 0.8 if failures else 0.7  # it is less sure if only the result's wording shows the failure
        return confidence, "the tool refused it"
    if not failures or any(action.status is Status.OK for action in call.actions):  # a part of it did its job
        return 0, ""

    parts = [action for action in call.step.actions if action.command != "cd" and action.status is not Status.SKIPPED]
    if len(parts) > 1 and len(call.result.strip().splitlines()) > len(failures) + _SPARE_ERROR_LINES:
        return 0.4, "a part of it failed, but the rest showed something"
    if all(action.command in _EXISTENCE_CHECKS and action.status is Status.FAILED for action in failures):
        return 0.4, "it showed that something is not there"

    # `rm a b` may have done half its job.
    in_doubt = any(len(action.paths) > 1 for action in failures)
    if all(action.kind in (Kind.VIEW, Kind.SEARCH, Kind.HOUSEKEEPING, Kind.VCS) for action in failures):
        confidence = 0.6 if in_doubt else 0.8
        return confidence, "the command failed"
    if all(action.kind is Kind.EDIT and action.subcommand != "writes" for action in failures):
        confidence = 0.6 if in_doubt else 0.85
        return confidence, "the edit was refused"
    if any(action.reason in ("shell_syntax", "command_not_found", "unknown_subcommand") for action in failures):
        return 0.75, "the command could not be run"

    tail = call.result[-_ERROR_TAIL:]
    if _is_bug_in_inline_code(tail):
        return 0.7, "its own code was broken"
    names_an_error = "Error" in tail or "No module" in tail
    if all(action.status is Status.COULD_NOT_RUN for action in failures) and not names_an_error:
        return 0.55, "it never started"
    return 0.3, "it failed, but may have told something"


class _RepeatFinder:
    """Reads a run's calls and messages in order, and gathers its suspicions in `repeats`."""

    def __init__(self) -> None:
        self.repeats = Repeats()
        self.knowledge = Knowledge()
        self.latest_by_key: dict[Hashable, Call] = {}
        self.failures_by_key: dict[Hashable, list[Call]] = {}  # failed calls that have not worked since
        self.mistakes_by_tool: dict[str, list[Flag]] = {}  # flags that wait for the tool's next success
        self.lookups_by_result: dict[tuple[str, str], Call] = {}  # keyed by the tool and its result
        self.last_step = -1
        self.last_edit = -1  # the latest step that changed a file
        self.user_spoke_after = -1  # the step before the user's latest message
        self.user_insisted_after = -1  # the step before the user's latest request for a repeat

    def read_message(self, message: Said) -> None:
        self.user_spoke_after = self.last_step
        if len(message.text) < _SHORT_MESSAGE and _ASKED_AGAIN.search(message.text):
            self.user_insisted_after = self.last_step
        if message.role == "user_tool":  # the user's own call, between two steps, may have changed anything
            self.knowledge.lose_all(self.last_step + 0.5)

    def read_call(self, call: Call) -> None:
        self.last_step = call.number
        if call.effect is Effect.NONE and not call.failed:
            return
        if _waits(call):
            self._note_changes(call)
            return
        earlier = self.latest_by_key.get(call.key)
        earlier_view = self.knowledge.reread(call)
        has_result = call.step.result is not None
        if has_result:
            self._judge(call, earlier, earlier_view)

        went_wrong = call.failed or call.passing
        if went_wrong:
            self.failures_by_key.setdefault(call.key, []).append(call)
        elif has_result:
            self._flag_cured_failures(call)
            self._point_mistakes_to(call)

        # A fault does not replace a good answer that still holds, so that a later repeat of that answer is found.
        keeps_good_answer = went_wrong and earlier is not None and not earlier.failed and self.knowledge.holds(earlier)
        if not keeps_good_answer:
            self.latest_by_key[call.key] = call
        self._note_changes(call)

    def _note_changes(self, call: Call) -> None:
        self.knowledge.note(call)
        may_edit = call.effect > Effect.CHECK
        if may_edit and any(action.kind is Kind.EDIT and not action.went_wrong for action in call.actions):
            self.last_edit = call.number

    def _judge(self, call: Call, earlier: Call | None, earlier_view: Call | None) -> None:
        """Apply the first rule that fits. `earlier` is the same call before, and `earlier_view` showed its lines."""
        # Results are compared last, because that is slow.
        if earlier and not call.passing and self.knowledge.holds(earlier) and _same_result(earlier, call):
            self._flag_exact_repeat(call, earlier)
        elif earlier_view and (earlier is None or _same_result(earlier, call)):
            reason = f"all these lines had been shown, as at step {earlier_view.number}, and the file had not changed"
            self._add(Flag(call.number, Category.DUPLICATED, 0.8, earlier_view.number, reason))
        elif call.failed:
            self._flag_mistake(call)
        elif earlier and not (earlier.failed or earlier.passing):
            self.repeats.rechecks.add(call.number)
            if call.is_tool and self.knowledge.holds(earlier):  # it is polling, so the earlier answer was "not yet"
                self.repeats.rechecks.add(earlier.number)
        elif call.is_tool and call.effect is Effect.LOOKUP and len(call.result) >= _MIN_TELLING:
            self._flag_same_answer(call)

    def _add(self, flag: Flag) -> None:
        self.repeats.flags[flag.step] = flag

    def _flag_exact_repeat(self, call: Call, earlier: Call) -> None:
        # A command that changes things may be meant twice, as `sed -i 5d` or a toggle is. Writing a whole file is not.
        is_working_edit = call.effect is Effect.EDIT and not call.failed
        if is_working_edit and any(action.change != "write" for action in call.actions):
            return
        may_change_things = call.effect not in (Effect.LOOKUP, Effect.CHECK) and not call.failed
        confidence = 0.65 if may_change_things else 0.95

        if self.user_spoke_after >= earlier.number:  # the user may have asked for it, or changed something
            user_insisted = self.user_insisted_after == self.user_spoke_after
            is_wanted = call.is_tool and not call.failed and (user_insisted or may_change_things)
            confidence = min(confidence, 0.4 if is_wanted else 0.75)
        reason = f"the same call gave the same result at step {earlier.number}"
        self._add(Flag(call.number, Category.DUPLICATED, confidence, earlier.number, reason))

    def _flag_mistake(self, call: Call) -> None:
        confidence, reason = _own_fault(call)
        if confidence:
            flag = Flag(call.number, Category.INCORRECT, confidence, call.number, reason)
            self._add(flag)
            self.mistakes_by_tool.setdefault(call.step.tool, []).append(flag)

    def _flag_same_answer(self, call: Call) -> None:
        """Flag a lookup if its tool has given exactly this result for other arguments."""
        key = (call.step.tool, call.result)
        twin = self.lookups_by_result.get(key)
        self.lookups_by_result[key] = call
        if twin and self.knowledge.holds(twin):
            reason = f"other arguments gave the very same result at step {twin.number}"
            self._add(Flag(call.number, Category.DUPLICATED, 0.7, twin.number, reason))

    def _flag_cured_failures(self, retry: Call) -> None:
        """Now that a call has worked, flag its earlier failures as abnormal, unless a change cured them."""
        failures = self.failures_by_key.pop(retry.key, None)
        if not failures:
            return
        nothing_changed = self.knowledge.holds(failures[-1])
        for failure in failures:
            if failure.number < self.last_edit and any(map(runs_code, failure.actions)):
                continue  # even a timeout then showed a fault of the code, which the edit mended
            if failure.passing or (nothing_changed and failure.failed):
                confidence = 0.9 if failure.passing else 0.7
                reason = f"it failed, and the same call worked at step {retry.number}"
                self._add(Flag(failure.number, Category.ABNORMAL, confidence, retry.number, reason))
        flags = self.repeats.flags
        if retry.number not in flags and failures[-1].number not in flags:
            self.repeats.rechecks.add(retry.number)

    def _point_mistakes_to(self, success: Call) -> None:
        """Make a tool's success the evidence for its earlier mistakes. A shell's next success shows nothing."""
        mistakes = self.mistakes_by_tool.pop(success.step.tool, ())
        if success.is_tool:
            for flag in mistakes:
                flag.evidence = success.number


def find_repeats(happenings: Iterable[Call | Said]) -> Repeats:
    finder = _RepeatFinder()
    for event in happenings:
        if isinstance(event, Said):
            finder.read_message(event)
        else:
            finder.read_call(event)
    return finder.repeats
