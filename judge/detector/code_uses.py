"""Decide whether an agent used a view or a search of files, by following the result's words and the files' paths."""

import fnmatch
import re
from collections.abc import Sequence, Set
from functools import cached_property

from data.events import Done
from data.record import Kind
from judge.detector.calls import Call
from judge.detector.words import KnownWords, code_words, is_name

_SHORT_RESULT = 12  # words; a result with no more has no room for chance matches
_QUOTE = re.compile(r"`([^`\n]{6,200})`")  # a piece of code between backticks
_QUOTE_SAMPLE = 2000  # characters of a thought that are searched for quotes
_MIN_ECHO_LENGTH = 4  # shorter words recur by chance
_MIN_ECHOES = 3  # ordinary words of a long result that the next step must repeat, to have drawn on it


def _has_name_used_after(news: set[bytes], last_use: dict[bytes, int], step: int) -> bool:
    return any(last_use[word] > step and is_name(word) for word in news & last_use.keys())


def _paths_of(call: Call) -> list[str]:
    return [path for action in call.actions for path in action.paths]


class CodeUses:
    """An index of where a run uses each word and each path. What the `wasted` steps call is left out.

    The words are indexed only when they are first asked for, since paths alone settle most lookups.
    """

    def __init__(self, steps: Sequence[Call | Done], wasted: Set[int]) -> None:
        self.steps = {event.number: event.step for event in steps}
        self.working = [event for event in steps if event.number not in wasted]
        self.edited_paths: set[str] = set()
        self.last_touched: dict[str, int] = {}  # by path, the last step that acts on it
        self.first_opened: dict[int, list[str]] = {}  # by step, the paths that no step before it acts on
        for event in self.working:
            if isinstance(event, Call):
                self._note_paths(event)

    @cached_property
    def last_called(self) -> dict[bytes, int]:
        """By word, the last step that has it in a call or in an answer. A turn without a call is an answer."""
        last_use: dict[bytes, int] = {}
        for event in self.working:
            words = code_words(event.step.command) if isinstance(event, Call) else self.written(event.number)
            last_use.update(dict.fromkeys(words, event.number))
        return last_use

    @cached_property
    def last_thought(self) -> dict[bytes, int]:
        """By word, the last step that has it in a thought."""
        last_use: dict[bytes, int] = {}
        for number, step in self.steps.items():
            last_use.update(dict.fromkeys(code_words(step.thought), number))
        return last_use

    def written(self, number: int) -> set[bytes]:
        """Return the words of a step's call and of its thought."""
        step = self.steps[number]
        return code_words(step.command) | code_words(step.thought)

    def _note_paths(self, call: Call) -> None:
        for action in call.actions:
            if action.kind is Kind.EDIT:
                self.edited_paths.update(action.paths)
            for path in action.paths:
                if path not in self.last_touched:
                    self.first_opened.setdefault(call.number, []).append(path)
                self.last_touched[path] = call.number

    def is_edited(self, call: Call) -> bool:
        """Return whether the run edits a file that a lookup read, be it before or after."""
        paths = _paths_of(call)
        if self.edited_paths.intersection(paths):
            return True
        return any(fnmatch.filter(self.edited_paths, path) for path in paths if "*" in path)

    def is_returned_to(self, call: Call) -> bool:
        """Return whether a later step acts on a file in which a lookup found something."""
        files = [path for path in _paths_of(call) if "." in path[1:]]  # a path without an extension may be a folder
        return any(self.last_touched.get(file, -1) > call.number for file in files) and bool(call.result.strip())

    def _names_a_file_opened_in(self, words: set[bytes], steps: Sequence[int]) -> bool:
        for number in steps:
            for path in self.first_opened.get(number, ()):
                file_name = path.rpartition("/")[2]
                stem_words = code_words(file_name.partition(".")[0])
                if stem_words and stem_words <= words:
                    return True
        return False

    def _draws_on(self, next_step: int, call: Call, shown: set[bytes], news: set[bytes]) -> bool:
        """Return whether the step after a lookup quotes its result, or repeats ordinary words that were new in it."""
        for quote in _QUOTE.findall(self.steps[next_step].thought[:_QUOTE_SAMPLE]):
            if quote in call.result and quote not in call.step.command + call.step.thought:
                return True
        echoes = [word for word in news & self.written(next_step) if len(word) >= _MIN_ECHO_LENGTH]
        min_echoes = 1 if len(shown) <= _SHORT_RESULT else _MIN_ECHOES
        return len(echoes) >= min_echoes

    def confidence_unused(self, call: Call, known: KnownWords, following: Sequence[int]) -> float:
        """Return the confidence that nothing used a lookup.

        `known` holds the run's words before it, and `following` the next few steps.
        """
        now = call.number
        if self.is_edited(call):
            return 0  # it read a file before an edit, or checked it after one
        shown = code_words(call.result)
        news = known.new_among(shown - self.written(now))
        if _has_name_used_after(news, self.last_called, now):
            return 0  # it supplied a name to a later call or answer
        is_search = any(action.kind is Kind.SEARCH for action in call.actions)
        if self._names_a_file_opened_in(shown if is_search else news, following):
            return 0  # it led to the next file

        if self.is_returned_to(call):
            return 0.2
        if _has_name_used_after(news, self.last_thought, now):
            return 0.4  # only a thought uses a name from it
        if following and self._draws_on(following[0], call, shown, news):
            return 0.4
        return 0.7 if len(news) > _SHORT_RESULT else 0.55
