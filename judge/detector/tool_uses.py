"""Decide whether an agent used the result of a lookup through an API, by following the result's values."""

from collections.abc import Sequence, Set

from data.events import Done
from data.record import Kind
from judge.detector.calls import Call, Effect, name_words
from judge.detector.words import is_id, values

SHORT_RESULT = 12  # values; a result with no more has no room for chance matches
_BARE_STATUS = 5  # values; a result with no more is a status, whose words need not be new to be used
_MIN_RETOLD = 3  # new values that the agent must say later, and at least a third of all, to have retold a result


def _spoken_values(event: Call | Done) -> set[str]:
    """Return the values of what the agent said in a step. A final answer may lie in the arguments of a submit tool."""
    spoken = values(event.step.thought)
    if isinstance(event, Call) or any(action.kind is Kind.THINK for action in event.step.actions):
        return spoken
    return spoken | values(event.step.arguments)


def _note_last_use(last_use: dict[str, int], used: set[str], step: int) -> None:
    """Record the step for the values that have none yet. The run is read backwards, so that is their last use."""
    last_use.update(dict.fromkeys(used.difference(last_use), step))


class ToolUses:
    """An index of where a run uses each value. `common` holds the values that may well recur by chance."""

    def __init__(self, steps: Sequence[Call | Done], wasted: Set[int], common: set[str]) -> None:
        self.common = common
        # By value, the last step that passed it to a call, passed it to a call that changes something, or said it.
        self.last_passed: dict[str, int] = {}
        self.last_changed: dict[str, int] = {}
        self.last_said: dict[str, int] = {}
        # By step, the values that the agent says next, and the nouns in the name of the next tool that changes things.
        self.next_said: dict[int, set[str]] = {}
        self.next_change: dict[int, set[str]] = {}

        next_said: set[str] = set()
        next_change: set[str] = set()
        for event in reversed(steps):
            number = event.number
            self.next_said[number] = next_said
            self.next_change[number] = next_change
            spoken = _spoken_values(event)
            if spoken:
                next_said = spoken
                _note_last_use(self.last_said, spoken, number)
            if not isinstance(event, Call):
                continue
            passed = set() if number in wasted else values(event.step.arguments)
            _note_last_use(self.last_passed, passed, number)
            if event.effect > Effect.CHECK:
                next_change = set(name_words(event.step.tool)[1:])  # the first word is the verb
                _note_last_use(self.last_changed, passed, number)

    def _is_check_before_change(self, call: Call, shown: set[str]) -> bool:
        """Return whether the next change is named after what a lookup checked, as `toggle_wifi` after `check_wifi`."""
        checked = set(name_words(call.step.tool))
        if len(shown) <= 2 * SHORT_RESULT:
            checked |= shown
        return bool(self.next_change[call.number] & checked)

    def confidence_unused(self, call: Call, shown: set[str], news: set[str]) -> float:
        """Return the confidence that nothing used a lookup, given its result's values and the new ones among them."""
        now = call.number
        asked = values(call.step.arguments)
        passed_later = {value for value in news if self.last_passed.get(value, -1) > now}
        said_later = {value for value in news if self.last_said.get(value, -1) > now}
        if len(passed_later) > 1 or passed_later - self.common or any(map(is_id, passed_later | said_later)):
            return 0  # it supplied a later call, or an id that the agent mentions
        if any(self.last_changed.get(value, -1) > now for value in asked if is_id(value)):
            return 0.1  # it looked at the thing that a later call changes
        if not asked and self._is_check_before_change(call, shown):
            return 0.2

        reply = self.next_said[now]
        is_short = len(shown) <= SHORT_RESULT
        min_echoes = 1 if is_short else 2
        if len(news & reply) >= min_echoes or len(said_later) >= max(_MIN_RETOLD, len(news) / 3):
            return 0.2  # the agent retells it
        if any(map(is_id, asked & reply)) or (len(shown) <= _BARE_STATUS and (shown - asked) & reply):
            return 0.4  # the reply is about it, in other words
        if asked and asked <= reply and (not news or is_short):
            return 0.4  # the reply names what was looked for, perhaps to say that there is none
        return 0.7 if news and not said_later else 0.55
