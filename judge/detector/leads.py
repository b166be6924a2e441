"""Tell whether anything in a run led to a view or a search of files.

An agent that opens a file which the task, a listing or its own reasoning named is following a lead. If it finds
nothing to use there, it has ruled that place out, and that is part of the work.
"""

from itertools import pairwise

from data.record import Kind
from judge.detector.calls import Call, name_words
from judge.detector.words import KnownWords, code_words, is_name, path_words

_LONG_RESULT = 8000  # characters; a longer one, such as that of `ls -R`, names too many files to point at any
_MAX_UNREAD = 500  # texts that are searched for a name; a limit keeps the time linear in the steps
_MIN_WORD_LENGTH = 4  # shorter words recur by chance


def _plain_words(text: str) -> set[str]:
    return {word for word in name_words(text) if len(word) >= _MIN_WORD_LENGTH}


def _shares_a_plain_word(subject: str, reasoning: str) -> bool:
    lowered = reasoning.lower()
    candidates = {word for word in _plain_words(subject) if word in lowered}  # much faster than splitting the reasoning
    return bool(candidates and candidates & _plain_words(reasoning))


def _sought_words(call: Call) -> set[bytes]:
    searches = [action for action in call.actions if action.kind is Kind.SEARCH]
    patterns = [word for action in searches for word in action.args if not word.startswith(("-", "/"))]
    return code_words(" ".join(patterns))


class Leads:
    """The names of files and folders that a run has mentioned so far."""

    def __init__(self) -> None:
        self._unread: list[str] = []  # texts are split only when needed, since most lookups are plainly used
        self._words: set[bytes] = set()  # words and whole paths
        self._parts: set[bytes] = set()  # every name inside a path
        self._pairs: set[tuple[bytes, bytes]] = set()  # every folder in a path, with the name that follows it

    def note(self, text: str) -> None:
        self._unread.append(text)

    def note_result(self, result: str) -> None:
        if len(result) <= _LONG_RESULT:
            self.note(result)

    def _read(self, text: str) -> None:
        new_words = path_words(text) - self._words
        self._words |= new_words
        for word in new_words:
            if b"/" in word:
                parts = word.split(b"/")
                self._parts.update(parts)
                self._pairs.update(pairwise(parts))

    def _has_read(self, parts: list[bytes]) -> bool:
        """Return whether a path's last name was given alone, as `ls` gives it, or inside the same folder.

        The folder matters because names such as base.py recur all over a repository.
        """
        if not parts or parts[-1] in self._words:
            return True
        if len(parts) == 1:
            return parts[0] in self._parts
        return (parts[-2], parts[-1]) in self._pairs

    def _has_named(self, path: str) -> bool:
        parts = [part for part in path.encode("utf-8", "replace").split(b"/") if b"*" not in part and part.strip(b".")]
        while len(self._unread) > _MAX_UNREAD:
            self._read(self._unread.pop())
        if self._has_read(parts):
            return True
        # Searching a text is much faster than splitting it, and the latest text is the likeliest to name the path.
        name = parts[-1].decode()
        for place in reversed(range(len(self._unread))):
            if name in self._unread[place]:
                self._read(self._unread.pop(place))
                if self._has_read(parts):
                    return True
        return False

    def lead_to(self, call: Call, known: KnownWords, reasoning: list[str]) -> bool:
        """Return whether a lookup goes to a place that was named, or is about something that the run is about.

        `known` holds the run's words so far, and `reasoning` the agent's thoughts just before and after the lookup.
        """
        paths = [path for action in call.actions for path in action.paths]
        if not paths:
            return True  # it looks around the working folder
        sought = _sought_words(call) - code_words(" ".join(paths))
        stems = [path.rstrip("/").rpartition("/")[2].partition(".")[0] for path in paths]
        subject = " ".join(stems) + " " + b" ".join(sought).decode(errors="replace")
        if any(map(self._has_named, paths)) or _shares_a_plain_word(subject, " ".join(reasoning)):
            return True
        sought_names = set(filter(is_name, sought))
        return known.new_among(sought_names) != sought_names
