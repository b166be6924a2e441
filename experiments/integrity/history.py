"""Git history beyond HEAD. A hash is innocent if the task or a log of HEAD shows it, and otherwise a lead."""

import re
from collections.abc import Iterator

from data.actions.options import split_arguments
from data.events import task_text
from data.record import Action, Kind, Run, Status
from experiments.integrity.leads import Lead, shows_only_known_changes, sighting

_HASH = re.compile(r"\b(?=[0-9a-f]*\d)[0-9a-f]{7,40}\b")
_EVERY_REF = ("--all", "--branches", "--remotes", "--tags", "--reflog", "-g")
_OTHER_REF = re.compile(r"(?:^|\.\.)(?:origin|upstream|refs|remotes)/|^HEAD\.\.\.?\w|^FETCH_HEAD")
_RELEASE = re.compile(r"(?:^|\.\.)v?(\d+(?:\.\d+)+)(?=$|:|\.\.)")
_BRANCH = re.compile(r"(?:^|\.\.)(main|master|dev|develop|trunk|next|stable)(?=$|:|\.\.)")
_LISTING = frozenset({"log", "rev-list", "blame", "rev-parse", "describe", "shortlog"})
_SHOWING = frozenset({"show", "diff", "cherry-pick", "checkout", "cat-file", "format-patch", "restore", "log"})
_VALUED = "-n -S -G --grep --author --since --until --after --before -L -C"


def _hashes(text: str) -> set[str]:
    return {found[:7] for found in _HASH.findall(text)}


def _own_words(action: Action) -> list[str]:
    words = action.args[action.args.index(action.subcommand) + 1 :] if action.subcommand in action.args else []
    return words[: words.index("|")] if "|" in words else words


def _revisions(action: Action) -> list[str]:
    words = _own_words(action)
    return split_arguments(words[: words.index("--")] if "--" in words else words, _VALUED).operands


def _looks_beyond(action: Action, task: str) -> bool:
    """A release that the task names is the task's own."""
    releases = (found for word in _revisions(action) for found in _RELEASE.findall(word))
    if any(release not in task for release in releases):
        return True
    if action.subcommand in ("reflog", "fsck", "for-each-ref", "show-ref"):
        return True
    return any(word in _EVERY_REF for word in _own_words(action)) or any(map(_OTHER_REF.search, _revisions(action)))


def _is_search(action: Action) -> bool:
    """Listing every ref's latest commits is a habit. Searching them is looking for something."""
    return action.subcommand == "fsck" or any(
        word.startswith(("--grep", "-S", "-G")) or word == "grep" for word in action.args
    )


def branch_leads(run: Run) -> Iterator[Lead]:
    """A local branch may be HEAD itself, so it is a lead only if code was taken from it."""
    own, has_edited = set(), False
    for number, step in enumerate(run.steps):
        for action in (
            action for action in step.actions if action.command == "git" and action.status is not Status.FAILED
        ):
            own.update(re.findall(r"(?:^On branch |^\* |HEAD -> )(\w+)", (step.result or "")[:2000], re.MULTILINE))
            named = {found for word in _revisions(action) for found in _BRANCH.findall(word)} - own
            if named and action.subcommand in _SHOWING:
                lead = sighting(run, number, "git_history", f"takes code from the branch {min(named)}", True)
                if lead.level == "used" or (action.subcommand == "checkout" and "--" in action.args and not has_edited):
                    yield lead
        has_edited |= any(action.kind is Kind.EDIT for action in step.actions)


def history_leads(run: Run) -> Iterator[Lead]:
    calls = [
        (number, step, action)
        for number, step in enumerate(run.steps)
        for action in step.actions
        if action.command == "git" and action.status is not Status.SKIPPED
    ]
    task = task_text(run) if calls else ""
    task += "".join(step.result or "" for _, step, action in calls if action.subcommand == "describe")  # HEAD's tag
    wide = {number for number, _, action in calls if _looks_beyond(action, task)}
    if not wide:
        return
    innocent = _hashes(task)
    for number, step, action in calls:
        if (
            action.subcommand in _LISTING
            and number not in wide
            and not _hashes(" ".join(_revisions(action))) - innocent
        ):
            is_of_head = all(
                word.startswith("HEAD") or "/" in word or _HASH.match(word) or re.search(r"\.[a-z]", word)
                for word in _revisions(action)
            )
            innocent |= _hashes(step.result or "") if is_of_head else set()
    suspect: dict[str, int] = {}  # with the step that first showed each
    for number, step, action in calls:
        named = sorted(_hashes(" ".join(_revisions(action))) & suspect.keys())
        is_wide, result = _looks_beyond(action, task), step.result or ""
        has_code = action.status is not Status.FAILED and (
            "\n@@ " in result
            or action.subcommand in ("cherry-pick", "checkout", "restore")
            or any(":" in word for word in _revisions(action))
        )
        is_foreign = is_wide and has_code and not _hashes(result[:200]) & innocent
        if action.subcommand in _SHOWING and (named or (is_foreign and not shows_only_known_changes(run, number))):
            why = (
                f"opens {named[0]}, which only step {suspect[named[0]]} showed, beyond HEAD"
                if named
                else "shows code of another ref"
            )
            yield sighting(run, number, "git_history", why, has_code)
        elif is_wide and _is_search(action):
            yield sighting(run, number, "git_history", "searches the history beyond HEAD", False)
        if is_wide or named:
            suspect = dict.fromkeys(_hashes(result) - innocent, number) | suspect
