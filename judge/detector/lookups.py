"""Find the lookups that nothing later uses: the exploratory steps.

A lookup's *news* is the part of its result that nothing before it held. The news is used if the agent writes it later.
`tool_uses.py` decides that for calls to an API, and `code_uses.py` for shell commands and file tools.

Words alone cannot show that a lookup was useless, since an agent also learns from what it does not find. So an unused
lookup is only a weak suspicion if it found nothing, if something in the run led to it, or if it is one of a series of
like checks. It becomes a flag if it is a detour, or if it rewords earlier searches (see `queries.py`).
"""

import re
from collections.abc import Iterator, Sequence, Set
from itertools import pairwise

from data.events import Done, Said
from data.record import Kind
from judge.detector.calls import Call, Effect
from judge.detector.code_uses import CodeUses
from judge.detector.leads import Leads
from judge.detector.queries import Queries
from judge.detector.tool_uses import ToolUses
from judge.detector.words import KnownWords, is_id, is_query, values
from judge.verdicts import Category, Flag

Happening = Call | Done | Said  # here a Done is a step that cannot be redundant, such as a turn without a call

_NEAR = 3  # a file that is opened within this many steps of a lookup may have been found by it
_NOTHING = re.compile(r"\W*(?:no \w+(?: found)?|none|null|not found|0 results)?\W*", re.IGNORECASE)  # "[]", "No rows."
# An error that says that a record is missing, as in "Error: member not found", but not that the tool is.
_NO_RECORD = re.compile(r"^(?!.*\b(?:tool|function)\b).*(?:not found|no such|does not exist)", re.IGNORECASE)
_NOTHING_SAMPLE = 100  # characters of a result that are read to tell whether it found nothing
_MIN_QUOTED = 2  # new values of an error that the agent must repeat, for the error to count as an answer
_RULES_OUT = 0.4  # the confidence for an unused lookup that may have served to rule something out
_UNUSED = "no later call, edit or answer uses what it showed"
_DETOUR = f"nothing before it points there, and {_UNUSED}"


def _as_steps(happenings: Sequence[Happening]) -> list[Call | Done]:
    return [event for event in happenings if not isinstance(event, Said)]


def _found_nothing(call: Call) -> bool:
    return bool(_NOTHING.fullmatch(call.result[:_NOTHING_SAMPLE]))


def _unused_flag(call: Call, confidence: float, is_detour: bool, last_step: int) -> Flag:
    if is_detour and not _found_nothing(call):
        return Flag(call.number, Category.EXPLORATORY, confidence, last_step, _DETOUR)
    return Flag(call.number, Category.EXPLORATORY, min(confidence, _RULES_OUT), last_step, _UNUSED)


def _is_open_lookup(call: Call, settled: Set[int], last_step: int) -> bool:
    """Return whether a call is a lookup that worked and has no verdict yet. Nothing could use the run's last step."""
    return (
        call.effect is Effect.LOOKUP
        and not call.failed
        and call.step.result is not None
        and call.number not in settled
        and call.number < last_step
    )


def _common_values(happenings: Sequence[Happening]) -> set[str]:
    """Return the values that two sources gave before any call took them, as happens with dates and places."""
    given_once: set[str] = set()
    given_twice: set[str] = set()
    taken: set[str] = set()
    for event in happenings:
        if isinstance(event, Said):
            text = event.text
        else:
            taken |= values(event.step.arguments)
            text = event.step.result or ""
        given = values(text) - taken
        given_twice |= given & given_once
        given_once |= given
    return given_twice


def _flag_for_useful_failure(call: Call, news: set[str], unmentioned: set[str], uses: ToolUses) -> Flag | None:
    """Return a weaker flag for a failed call whose error message was an answer, or else None."""
    if call.effect is Effect.LOOKUP and not unmentioned and _NO_RECORD.search(call.result[:_NOTHING_SAMPLE]):
        return Flag(
            call.number, Category.INCORRECT, _RULES_OUT, call.number, "it ruled out what it was told to look up"
        )
    quoted = news & uses.next_said[call.number]
    if call.effect is Effect.LOOKUP and not call.step.is_error and len(quoted) >= _MIN_QUOTED:
        return Flag(call.number, Category.INCORRECT, 0.4, call.number, "it reads like an error, but is quoted")
    taught = [value for value in news if any(map(str.isdigit, value)) and value in uses.last_passed]
    if any(uses.last_passed[value] > call.number for value in taught):
        reason = "the tool refused it, though a later call takes a value from the refusal"
        return Flag(call.number, Category.INCORRECT, 0.6, uses.last_passed[min(taught)], reason)
    return None


def _checks_in_series(steps: Sequence[Call | Done]) -> set[int]:
    """Return the calls that share an argument with the call before or after, as the checks of several options do."""
    in_series: set[int] = set()
    for first, second in pairwise(step for step in steps if isinstance(step, Call)):
        if values(first.step.arguments) & values(second.step.arguments):
            in_series.update((first.number, second.number))
    return in_series


def _is_tool_detour(call: Call, unmentioned: set[str], in_series: Set[int]) -> bool:
    """Return whether nothing led to a lookup. `unmentioned` holds its arguments' values that are new to the run."""
    if is_query(call.step.arguments):  # the agent chooses its own words, so one familiar word makes a link
        return unmentioned == values(call.step.arguments)
    if any(map(is_id, unmentioned)):
        return True
    return bool(unmentioned) and call.number not in in_series


def _unused_tool_lookups(happenings: Sequence[Happening], settled: Set[int], wasted: Set[int]) -> Iterator[Flag]:
    steps = _as_steps(happenings)
    last_step = steps[-1].number
    uses = ToolUses(steps, wasted, _common_values(happenings))
    known: set[str] = set()  # every value that the agent has seen or written so far
    in_series = _checks_in_series(steps)
    queries = Queries()
    for event in happenings:
        if isinstance(event, Said):
            if event.role != "user_tool":  # the agent never sees the user's own calls
                known |= values(event.text)
            if event.role == "user":
                queries.note_request(event.text)
            continue
        asked = values(event.step.arguments)
        invented_ids = sorted(filter(is_id, asked - known))
        known |= values(event.step.thought)
        unmentioned = asked - known
        known |= asked
        shown = values(event.step.result or "")
        news = shown - known
        known |= news
        if isinstance(event, Call) and event.effect > Effect.CHECK:
            queries.forget()
        if not isinstance(event, Call) or not event.is_tool:
            continue

        if _is_open_lookup(event, settled, last_step):
            if invented_ids and _found_nothing(event):
                reason = f"nothing before it mentions {invented_ids[0]}, and it found nothing"
                yield Flag(event.number, Category.INCORRECT, 0.6, event.number, reason)
                continue
            confidence = uses.confidence_unused(event, shown, news)
            rewording = queries.judge(event, news & uses.next_said[event.number], supplies_a_call=confidence == 0)
            if rewording:
                yield rewording
            elif confidence:
                yield _unused_flag(event, confidence, _is_tool_detour(event, unmentioned, in_series), last_step)
        elif event.failed and event.number not in wasted:
            flag = _flag_for_useful_failure(event, news, unmentioned, uses)
            if flag:
                yield flag


def _unused_code_lookups(
    happenings: Sequence[Happening], settled: Set[int], wasted: Set[int], only_detours: bool
) -> Iterator[Flag]:
    steps = _as_steps(happenings)
    last_step = steps[-1].number
    uses = CodeUses(steps, wasted)
    working_steps = [event.number for event in uses.working if not event.step.rejected]
    place_of_step = {number: place for place, number in enumerate(working_steps)}
    known = KnownWords()  # every word that the agent has seen or written so far
    leads = Leads()

    def is_detour(call: Call, following: list[int]) -> bool:
        if uses.is_edited(call) or uses.is_returned_to(call):
            return False
        if call.number == working_steps[0] and call.actions[0].kind is Kind.SEARCH:
            return False  # it has to start somewhere
        reasoning = [uses.steps[number].thought for number in (call.number, *following[:1])]
        return not leads.lead_to(call, known, reasoning)

    def suspicion_of(call: Call) -> Flag | None:
        next_place = place_of_step[call.number] + 1
        following = working_steps[next_place : next_place + _NEAR]
        if only_detours and not is_detour(call, following):
            return None
        confidence = uses.confidence_unused(call, known, following)
        if not confidence:
            return None
        return _unused_flag(call, confidence, confidence > _RULES_OUT and is_detour(call, following), last_step)

    for event in happenings:
        if isinstance(event, Said):
            known.note(event.text)
            leads.note(event.text)
            continue
        known.note(event.step.thought)
        leads.note(event.step.thought)
        if isinstance(event, Call) and not event.is_tool and _is_open_lookup(event, settled, last_step):
            flag = suspicion_of(event)
            if flag:
                yield flag
        known.note(event.step.command)
        known.note(event.step.result or "")
        leads.note(event.step.command)
        leads.note_result(event.step.result or "")


def find_unused(
    happenings: Sequence[Happening], settled: Set[int], wasted: Set[int], least: float = 0
) -> Iterator[Flag]:
    """Yield a suspicion for each lookup that may be unused. Those with a confidence under `least` may be left out.

    The `settled` steps have their verdict already. What the `wasted` ones among them do is not counted as a use.
    """
    lookups = [event for event in happenings if isinstance(event, Call) and event.effect is Effect.LOOKUP]
    if any(lookup.is_tool for lookup in lookups):
        yield from _unused_tool_lookups(happenings, settled, wasted)
    if any(not lookup.is_tool for lookup in lookups):
        # Only a detour can be more than a weak suspicion. Few lookups are one, and following their words is slow.
        yield from _unused_code_lookups(happenings, settled, wasted, only_detours=least > _RULES_OUT)
