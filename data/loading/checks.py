"""Check a run that was just read: against what its log says of itself, and against what any real run looks like.

A reader that meets a new dialect seldom fails. It gives a run that is wrong in one of a few ways, which these
checks look for. Each returns a line of evidence, or "" if the run passes. data/doubts.py explains them to the user.
"""

import re
from collections import Counter
from itertools import pairwise
from operator import attrgetter

from data.readers.transcript import Transcript
from data.readers.values import total
from data.record import CUT_SHORT, Kind, Message, Run, Step
from trajlab.masking import mask
from trajlab.text import count, shorten

# A log's totals may also count retries and summaries, which are no steps, so a small gap is no fault.
MAX_GAP_TO_TOTAL = 0.2
MAX_GAP_IN_CALLS = 0.02
MAX_ODD_SHARE = 0.2  # the share of a run's calls or results that may look wrong in any one way
MAX_SPLIT_TURNS = 0.25  # of a run's steps
MIN_SPLIT_TURNS = 3
MIN_ODD_CALLS = 2  # A blank, repeated or wrapped call is a sign of misreading only from this many on.
# No single run comes near these.
LARGEST = {"input_tokens": 1e11, "output_tokens": 1e10, "cached_tokens": 1e11, "cost": 1e6, "seconds": 1e8}

_SEARCHED_CHARACTERS = 20_000  # of a reply
_LOOKS_LIKE_A_CALL = re.compile(
    r"""
      ^[ \t]*```(?:\w*sh|shell|console|\w*command|tool\w*|action)\b  # a block of shell code
    | <\W{0,3}(?:\w+\W)?(?:tool_?call|tool_use|function|invoke|execute|action|bash|command)s?(?:_\w+)?\b[^<>\n]{0,80}>
    | \[TOOL_CALLS?\] | <\|(?:tool|python_tag|call)                  # a chat template's special tokens
    | ^[ \t]*(?:Action|Act|Tool|Command)(?:[ ]\d+)?[ ]?:             # ReAct's "Action: search"
    | "(?:tool|tool_name|function|action|command|commands|cmd|keystrokes|arguments)"\s*:
    """,
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_LOOKS_LIKE_A_RESULT = re.compile(
    r"""
      \A\W{0,3}(?:observation|(?:tool|function|command|execution)[ _-]?(?:result|response|output)s?|stdout)\b
    | \A\W{0,3}(?:output|result)s?(?:>|:|")        # "Output:" or <result>
    | (?:exit|return)[ _]?(?:code|status)\W{1,4}-?\d
    """,
    re.IGNORECASE | re.VERBOSE,
)
# Matches an exit code that stands in a result's first or last line, where scaffolds put it.
_EXIT_CODE = re.compile(
    r"""(?:exit|return)[ _]?(?:code|status)\W{1,4}-?\d|exited\ with\ (?:code|status)""", re.I | re.X
)
# Matches a first line such as "[Job failed, exit code: 2]". Go's programs print "exit status 1" by themselves.
_EXIT_CODE_HEADER = re.compile(r"[^\n]{0,40}(?:exit|return|exited with)[ _]?code\W{1,4}-?[1-9]\d*\W{0,4}\n", re.I)
_EDGE_CHARACTERS = 120
_PRINTS = (Kind.VIEW, Kind.SEARCH, Kind.TEST, Kind.UNKNOWN)
_NEEDS_NO_RESULT = (Kind.THINK, Kind.SUBMIT)


def _quote(text: str) -> str:
    return repr(shorten(" ".join(mask(text).text[:400].split()), 70))


def _impossible_numbers(run: Run) -> str:
    """Make each impossible number unknown, so that it enters no sum, and return the first of them."""
    evidence = ""
    for name, largest in LARGEST.items():
        for part in (*run.steps, run):
            value = getattr(part, name)
            if value is not None and not 0 <= value <= largest:
                evidence = evidence or f"{name} is {value:,}"
                setattr(part, name, None)
                setattr(run, name, None)
    if run.cached_tokens and run.input_tokens is not None and run.cached_tokens > run.input_tokens:
        evidence = evidence or f"{run.cached_tokens:,} of its {run.input_tokens:,} input tokens are said to be cached"
        run.cached_tokens = None
    return evidence


def _totals(transcript: Transcript) -> str:
    run = transcript.run
    for name in ("input_tokens", "output_tokens", "cost"):
        stated = transcript.stated.get(name, getattr(run, name))
        read = total(map(attrgetter(name), run.steps))
        # A log may give no total, or nothing for each reply. Scaffolds write 0 for a price that they do not know.
        if not stated or not read:
            continue
        # The replies that a scaffold threw away were paid for too.
        replies = len({step.turn for step in run.steps})
        most = read * (1 + MAX_GAP_TO_TOTAL + run.dropped_turns / replies)
        if not read * (1 - MAX_GAP_TO_TOTAL) <= stated <= most:
            return f"the log's total of {name} is {stated:,.6g}, but its steps add up to {read:,.6g}"
    return ""


def _counts(transcript: Transcript) -> str:
    run = transcript.run
    calls = sum(bool(step.tool) for step in run.steps if not step.by_scaffold)
    stated_calls = transcript.stated.get("calls", calls)
    if abs(stated_calls - calls) > MAX_GAP_IN_CALLS * stated_calls:
        return f"the log counts {stated_calls:,.0f} calls, but {calls:,} were read"
    turns = run.replies
    stated_turns = transcript.stated.get("turns", turns)
    # A scaffold may count the request that ended the run, which got no reply.
    if abs(stated_turns - turns) > 1 + MAX_GAP_TO_TOTAL * stated_turns:
        return f"the log counts {stated_turns:,.0f} replies of the model, but {turns:,} were read"
    return ""


def _needs_a_result(step: Step) -> bool:
    return step.is_call and not any(action.kind in _NEEDS_NO_RESULT for action in step.actions)


def _runs_a_shell(step: Step) -> bool:
    return any(action.is_shell_command for action in step.actions)


def _calls_without_results(run: Run) -> str:
    # A run may end before the calls of its last turn come back.
    last_turn = run.steps[-1].turn
    earlier = [(number, step) for number, step in enumerate(run.steps) if step.turn < last_turn and step.tool]
    # Most runs pass at a glance: every call has a result, and some shell command printed something.
    is_answered = all(step.result is not None for _, step in earlier)
    if is_answered and any(step.result and _needs_a_result(step) and _runs_a_shell(step) for _, step in earlier):
        return ""
    calls = [(number, step) for number, step in earlier if _needs_a_result(step)]
    unanswered = [number for number, step in calls if step.result is None and step.exit_code is None]
    if len(unanswered) > MAX_ODD_SHARE * len(calls):
        share = f"{len(unanswered):,} of {count(len(calls), 'call')}"
        return f"no result was read for {share}, such as step {unanswered[0]}"
    # Many commands print nothing, but a look at a file or a search seldom does.
    should_print = any(action.kind in _PRINTS for _, step in calls for action in step.actions)
    if should_print and len(calls) >= MIN_ODD_CALLS and not any(step.result for _, step in calls):
        return f"the results of all its {len(calls):,} calls are blank"
    commands = [step for _, step in calls if _runs_a_shell(step)]
    reads_a_file = any(action.kind is Kind.VIEW for step in commands for action in step.actions)
    if reads_a_file and len(commands) >= MIN_ODD_CALLS and not any(step.result for step in commands):
        return f"the results of all its {len(commands):,} shell commands are blank"
    return ""


def _blank_prompts(run: Run) -> str:
    """Find a log whose text lies where the reader does not look. One that holds no prompt at all is not meant."""
    prompts = [message.text for message in run.messages if message.role in ("system", "user")]
    return "its prompts are blank" if prompts and not any(prompts) else ""


def _results_without_calls(run: Run) -> str:
    used = {step.result_message for step in run.steps}
    results = [index for index, message in enumerate(run.messages) if message.role == "tool"]
    stray = [index for index in results if index not in used and not run.messages[index].demonstration]
    if len(stray) <= MAX_ODD_SHARE * len(results):
        return ""
    return f"no call was read for {count(len(stray), 'result')}, such as {_quote(run.messages[stray[0]].text)}"


def _answer_to(step: Step, run: Run) -> Message | None:
    """Return the message that follows the step's turn, if it comes from the user or from a tool."""
    if step.call_message is None or step.call_message + 1 == len(run.messages):
        return None
    following = run.messages[step.call_message + 1]
    return following if following.role in ("user", "tool") else None


def _sign_of_a_call(step: Step, answer: Message, has_structured_calls: bool) -> tuple[str, str | None] | None:
    """Return what shows that a turn without a call did hold one, and any text to quote. Masking that text is slow."""
    if answer.role == "tool" or _LOOKS_LIKE_A_RESULT.search(answer.text[:_EDGE_CHARACTERS]):
        return "is answered by", answer.text
    if not step.thought.strip():
        return "is blank", None
    # Where calls have a field of their own, the scaffold ignores what the text holds, and so do we.
    if not has_structured_calls and (call := _LOOKS_LIKE_A_CALL.search(step.thought[-_SEARCHED_CHARACTERS:])):
        return "holds", call.string[call.start() :]
    return None


def _missed_calls(run: Run) -> str:
    has_structured_calls = any(step.call_id for step in run.steps)
    signs = []
    for number, step in enumerate(run.steps):
        if step.tool or not step.executed:
            continue
        answer = _answer_to(step, run)
        if answer and (sign := _sign_of_a_call(step, answer, has_structured_calls)):
            signs.append((number, *sign))
    if not signs or len(signs) <= MAX_ODD_SHARE * sum(step.is_call for step in run.steps):
        return ""
    number, words, text = signs[0]
    example = words if text is None else f"{words} {_quote(text)}"
    return f"no call was read from {count(len(signs), 'turn')} of the kind that makes one: step {number} {example}"


def _split_turns(run: Run) -> str:
    """Find replies that were logged block by block: a model never speaks twice without hearing something between."""
    speaks_again = [
        step
        for step, following in pairwise(run.steps)
        if step.executed and not step.tool and step.turn != following.turn and not _answer_to(step, run)
    ]
    if len(speaks_again) < MIN_SPLIT_TURNS or len(speaks_again) <= MAX_SPLIT_TURNS * len(run.steps):
        return ""
    return f"in {len(speaks_again):,} of {len(run.steps):,} steps the model makes no call and then speaks again"


def _empty_commands(run: Run) -> str:
    calls = [(number, step) for number, step in enumerate(run.steps) if step.is_call]
    empty = [(number, step) for number, step in calls if not step.command.strip() and step.result]
    if len(calls) >= MIN_ODD_CALLS and not any(step.arguments for _, step in calls):
        return f"none of its {len(calls):,} calls has arguments"
    if len(empty) <= MAX_ODD_SHARE * len(calls):
        return ""
    number, step = empty[0]
    return f"no command was read for {count(len(empty), 'call')}, such as step {number}: {_quote(step.arguments)}"


def _has_unread_code(step: Step, result: str) -> bool:
    # An agent that prints the exit code itself has `$?` in its command.
    if step.exit_code is not None or "$?" in step.command or not _runs_a_shell(step):
        return False
    return bool(_EXIT_CODE.search(f"{result[:_EDGE_CHARACTERS]}\n{result[-_EDGE_CHARACTERS:]}"))


def _wrapped_results(run: Run) -> str:
    wrapped = [step.result for step in run.steps if step.result and _has_unread_code(step, step.result)]
    if not wrapped:
        return ""
    commands = [step for step in run.steps if step.result and _runs_a_shell(step)]
    # Some scaffolds state a code only for a failure, in a line of its own at the top.
    headed = [result for result in wrapped if _EXIT_CODE_HEADER.match(result)]
    states_only_failures = len(headed) >= MIN_ODD_CALLS and all(step.exit_code is None for step in commands)
    if len(wrapped) <= len(commands) / 2 and not states_only_failures:
        return ""
    return f"the exit code was not read from {count(len(wrapped), 'result')}, such as {_quote(wrapped[0])}"


def _repeated_calls(run: Run) -> str:
    # Some providers number the calls anew in each reply, so only long ids are expected to be unique.
    calls = [(step.call_id, step.arguments) for step in run.steps if len(step.call_id) > 20]
    repeats = len(calls) - len(set(calls))
    if repeats < MIN_ODD_CALLS or repeats <= MAX_ODD_SHARE * len(calls):
        return ""
    (call_id, _), times = Counter(calls).most_common(1)[0]
    return f"{repeats:,} calls were read more than once, such as {_quote(call_id)}, {times} times"


def _unknown_events(transcript: Transcript) -> str:
    kinds = [f"{number:,} of type {_quote(kind)}" for kind, number in transcript.dropped.most_common(3)]
    return f"left out {', '.join(kinds)}" if kinds else ""


def check_reading(transcript: Transcript) -> None:
    """Note on the run each check that it fails. Its actions must have been worked out."""
    run = transcript.run
    evidence = {
        "impossible_number": _impossible_numbers(run),
        "unknown_events": _unknown_events(transcript),
        "no_end": "the log stops before its closing event" if run.exit_status == CUT_SHORT else "",
    }
    # Only a log that holds every call can be expected to add up.
    if run.steps and run.detail == "full":
        evidence |= {
            "totals_differ": _totals(transcript) or _counts(transcript),
            "calls_without_results": _calls_without_results(run),
            "results_without_calls": _results_without_calls(run),
            "no_content": _blank_prompts(run),
            "missed_calls": _missed_calls(run),
            "split_turns": _split_turns(run),
            "empty_commands": _empty_commands(run),
            "wrapped_results": _wrapped_results(run),
            "repeated_calls": _repeated_calls(run),
        }
    for check, line in evidence.items():
        if line:
            transcript.doubt(check, line)
