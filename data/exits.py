"""What a run's exit status means, whichever scaffold wrote it."""

import re

from data.record import CUT_SHORT

_LIMIT = re.compile(
    r"limit|exit_(?:cost|context|format|command_timeout|total)|max.{0,12}(?:turn|step|iter|error|token|budget)|context"
    r"|time.?out|too_many|invalid_tools|budget|stuck",
    re.IGNORECASE,
)
_ERROR = re.compile(r"error|exception|failed|abort|interrupt|out_of_memory|exit_(?:api|environment)", re.IGNORECASE)


def was_cut_off(exit_status: str) -> bool:
    """By a limit on steps, cost, time, context or malformed replies. A server's rate limit is an error."""
    return bool(_LIMIT.search(exit_status)) and not re.search("rate.?limit|api", exit_status, re.IGNORECASE)


def errored(exit_status: str) -> bool:
    return not was_cut_off(exit_status) and (exit_status == CUT_SHORT or bool(_ERROR.search(exit_status)))
