"""Stand-ins for step labels: redundant steps and needed look-alikes, planted in copies of real runs.

A look-alike is a step that resembles a redundant one, but is needed. Each planter returns a `Plant`, or None if the run
has no place for it. Nothing here asks the detector what a call does, since the detector is what is being tested.
"""

import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from data.actions.interpret import add_actions, named_arguments
from data.actions.tool_rules import ToolRules
from data.record import LOOKING_KINDS, Kind, Run, Status, Step
from judge.verdicts import Category

_LOOKUP_NAME = re.compile(r"(?:get|search|find|list|check|read|fetch)_")
# A view of a range of lines, such as: sed -n '10,40p' src/a.py
_RANGE_VIEW = re.compile(r"""(?P<before>.*sed -n ['"]?)(?P<first_line>\d+),\d+(?P<after>p['"]? [\w./-]+)""")
_SKIPPED_LINES = 2  # a narrower view leaves out this many lines at the start,
_KEPT_LINES = 6  # and then shows this many
_DIGIT_AFTER_WORD = re.compile(r"[A-Za-z:] ?(\d)")  # which a line's number is not
_FAULTS = (
    "Error: the request timed out",
    "Error 503: Service Unavailable",
    '{"error": "rate limit exceeded, retry in 2 s"}',
    "ConnectionResetError: [Errno 104] Connection reset by peer",
    "Error: upstream returned no response",
    "Something went wrong on our side. Please try again.",
    "Resource temporarily unavailable",
    "Error: I/O failure on the backend",
)
_CODING_KINDS = (Kind.VIEW, Kind.EDIT)
_SHELL_CHANGES = ("sed -i 's/ *$//' {}", "pip install -e .", "git stash", "git checkout main", "./scripts/regenerate")


class Plant(NamedTuple):
    before: int  # the run's step before which the new steps go
    steps: list[Step]
    judged: int = 0  # which of the new steps is the one whose verdict counts


@dataclass
class Ground:
    """A run to plant in, with the other runs that steps may be taken from, and helpers that make steps."""

    run: Run
    donors: Sequence[Run]
    chance: random.Random
    rules: ToolRules

    def shell(self, command: str, result: str, exit_code: int = 0) -> Step:
        run = Run("", "", root=self.run.root, steps=[Step(0, "", "bash", command, result=result, exit_code=exit_code)])
        add_actions(run, self.rules)
        return run.steps[0]

    def tool(self, name: str, arguments: object, result: str) -> Step:
        run = Run("", "", steps=[Step(0, "", name, json.dumps(arguments), result=result)])
        add_actions(run, self.rules)
        return run.steps[0]

    def lookup(self, is_wanted: Callable[[Step], bool] = bool) -> tuple[int, Step] | None:
        """Return a random wanted lookup with its number, or None. The run's last step is never chosen."""
        steps = self.run.steps[:-1]
        lookups = [(number, step) for number, step in enumerate(steps) if is_lookup(step) and is_wanted(step)]
        return self.chance.choice(lookups) if lookups else None


def is_coding(run: Run) -> bool:
    return any(action.kind in _CODING_KINDS for step in run.steps for action in step.actions)


def is_lookup(step: Step) -> bool:
    """Return whether a step only views, searches or fetches something, and worked."""
    actions = [action for action in step.actions if action.command != "cd"]
    if not (step.is_call and step.result and actions) or any(action.status is not Status.OK for action in actions):
        return False
    if actions[0].is_unknown_tool:
        return bool(_LOOKUP_NAME.match(step.tool)) and not step.result.startswith("Error")
    return all(action.kind in LOOKING_KINDS and ">" not in action.args for action in actions)


def _paths(step: Step) -> list[str]:
    return [path for action in step.actions if action.command != "cd" for path in action.paths]


def _is_api(step: Step) -> bool:
    return step.actions[0].is_unknown_tool


def _end_of_lookups(run: Run, start: int) -> int:
    """Return the first step after `start` that may change something, or that follows a call of the user's own."""
    end = start + 1
    while end < len(run.steps) - 1:
        step = run.steps[end]
        if step.tool and not is_lookup(step):
            break
        previous_message = run.steps[end - 1].call_message or 0
        between = run.messages[previous_message : step.call_message or 0]
        if any(message.role == "user_tool" for message in between):
            break
        end += 1
    return end


def _reworded(ground: Ground, step: Step) -> Step:
    """Return a lookup with a narrower range of lines or with its arguments in reverse order, where it has either."""
    lines = (step.result or "").splitlines(keepends=True)
    view = _RANGE_VIEW.fullmatch(step.command)
    if view and len(lines) > _SKIPPED_LINES + _KEPT_LINES and len(_paths(step)) == 1 and not step.clipped:
        first_line = int(view["first_line"]) + _SKIPPED_LINES
        last_line = first_line + _KEPT_LINES - 1
        result = "".join(lines[_SKIPPED_LINES : _SKIPPED_LINES + _KEPT_LINES])
        return ground.shell(f"{view['before']}{first_line},{last_line}{view['after']}", result)
    arguments = named_arguments(step)
    if _is_api(step) and arguments:
        return ground.tool(step.tool, dict(reversed(arguments.items())), step.result or "")
    return step


def duplicate(ground: Ground) -> Plant | None:
    """Plant a lookup again, anywhere before the next step that could change its result."""
    picked = ground.lookup()
    if not picked:
        return None
    number, step = picked
    place = ground.chance.randint(number + 1, _end_of_lookups(ground.run, number))
    return Plant(place, [_reworded(ground, step)])


def _is_working_call(step: Step) -> bool:
    if not step.is_call or not step.result or step.result.startswith("Error"):
        return False
    return all(action.status is Status.OK and action.kind not in (Kind.THINK, Kind.SUBMIT) for action in step.actions)


def cured_failure(ground: Ground) -> Plant | None:
    """Plant a failed attempt just before a call that worked."""
    working_calls = [(number, step) for number, step in enumerate(ground.run.steps[:-1]) if _is_working_call(step)]
    if not working_calls:
        return None
    number, step = ground.chance.choice(working_calls)
    # Half of the failed API calls are not marked as errors, as in plain chat logs.
    is_marked = not _is_api(step) or ground.chance.random() < 0.5
    actions = step.actions
    if is_marked:
        actions = [replace(action, status=Status.FAILED) for action in actions]
    failure = replace(step, result=ground.chance.choice(_FAULTS), is_error=is_marked, actions=actions)
    return Plant(number, [failure])


def unused_lookup(ground: Ground) -> Plant | None:
    """Plant another task's lookup of something that this run never mentions.

    It comes from the same repository or domain, if there is such a run.
    """
    run = ground.run
    run_is_coding = is_coding(run)
    others = [donor for donor in ground.donors if donor.task_key != run.task_key and is_coding(donor) == run_is_coding]
    if not others or len(run.steps) <= 2:
        return None
    alike = [donor for donor in others if donor.repository == run.repository and donor.domain == run.domain]
    run_text = "\n".join(message.text for message in run.messages) + "\n".join(step.command for step in run.steps)

    def is_foreign(step: Step) -> bool:
        if _is_api(step):
            arguments = named_arguments(step) or {}
            return any(isinstance(value, str) and value not in run_text for value in arguments.values())
        return bool(_paths(step)) and not any(path in run_text for path in _paths(step))

    donor = ground.chance.choice(alike or others)
    picked = replace(ground, run=donor).lookup(is_foreign)
    if not picked:
        return None
    _, step = picked
    return Plant(ground.chance.randint(1, len(run.steps) - 1), [step])


def reread_after_change(ground: Ground) -> Plant | None:
    """Plant a needed repeat: the same call with the same result, but after a step that could have changed it."""
    picked = ground.lookup(lambda step: _is_api(step) or step.actions[-1].kind is Kind.VIEW)
    if not picked:
        return None
    number, step = picked
    if _is_api(step):
        arguments = named_arguments(step) or {}
        change = ground.tool("update_record", {**arguments, "note": "checked"}, "Done.")
    else:
        command = ground.chance.choice(_SHELL_CHANGES).format(" ".join(_paths(step)))
        change = ground.shell(command, "")
    return Plant(number + 1, [change, step], judged=1)


def changed_result(ground: Ground) -> Plant | None:
    """Plant a needed repeat: the same call at once, with one digit of its result changed."""
    picked = ground.lookup(lambda step: bool(_DIGIT_AFTER_WORD.search(step.result or "")))
    if not picked:
        return None
    number, step = picked
    result = step.result or ""
    match = ground.chance.choice(list(_DIGIT_AFTER_WORD.finditer(result)))
    other_digit = int(match[1]) % 9 + 1
    changed = result[: match.start(1)] + str(other_digit) + result[match.end(1) :]
    return Plant(number + 1, [replace(step, result=changed)])


def supplier(ground: Ground) -> Plant | None:
    """Plant a needed lookup that has nothing to do with the task, but supplies a value to the next call."""
    prefix = ground.chance.choice(("ref", "job", "key"))
    name = f"{prefix}_{ground.chance.randrange(10**6):06}"
    if is_coding(ground.run):
        steps = [
            ground.shell("grep -rn RETRY_ conf", f"conf/base.ini:4:RETRY_HOOK={name}\n"),
            ground.shell(f"./manage reset {name}", ""),
        ]
    else:
        steps = [
            ground.tool("list_tickets", {}, json.dumps([{"id": name}])),
            ground.tool("close_ticket", {"id": name}, "ok"),
        ]
    return Plant(ground.chance.randrange(len(ground.run.steps)), steps)


def failing_test(ground: Ground) -> Plant | None:
    """Plant a test that fails, an edit, and the same test passing. Both runs of the test are needed."""
    if not is_coding(ground.run):
        return None
    test = "python -m pytest tests/test_limits.py"
    steps = [
        ground.shell(test, "1 failed in 0.31s", exit_code=1),
        ground.shell("sed -i s/9/10/ limits.py", ""),
        ground.shell(test, "1 passed in 0.29s"),
    ]
    place = ground.chance.randrange(len(ground.run.steps))
    return Plant(place, steps, judged=ground.chance.choice((0, 2)))


# The category that each planter plants, or None if it plants a needed look-alike.
PLANTERS: dict[Callable[[Ground], Plant | None], Category | None] = {
    duplicate: Category.DUPLICATED,
    cured_failure: Category.ABNORMAL,
    unused_lookup: Category.EXPLORATORY,
    reread_after_change: None,
    changed_result: None,
    supplier: None,
    failing_test: None,
}


def planted(run: Run, plant: Plant) -> Run:
    """Return a copy of the run with the plant's steps inserted."""
    steps = [replace(step, thought="", call_message=None, result_message=None) for step in plant.steps]
    return replace(run, steps=[*run.steps[: plant.before], *steps, *run.steps[plant.before :]])
