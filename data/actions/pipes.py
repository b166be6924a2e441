"""What pipes and redirects do to the actions of a shell command.

`cat a.py | head -5` is one view, not two, and `echo x > a.py` is an edit although `echo` alone is not.
"""

import re

from data.actions.options import split_arguments
from data.actions.paths import is_litter, is_source
from data.actions.shell import Command, decode_escapes
from data.actions.text_commands import narrow
from data.actions.workspace import Workspace
from data.record import LOOKING_KINDS, Action, Kind

# Redirecting one of these writes a file's content. Redirecting any other program only saves its output.
_WRITERS = frozenset({"cat", "echo", "printf", "tee", "sed", "awk", "head", "tail", "perl", "jq", "base64", ":"})
_SAVED_OUTPUT = re.compile(r"\.(?:diff|patch|log|out)$")
# An action of these kinds becomes the edit when it is redirected. Any other stays, and the edit follows it.
_BECOMES_EDIT = (Kind.VIEW, Kind.SEARCH, Kind.HOUSEKEEPING, Kind.VCS)


def standard_input(command: Command, piped_text: str | None, space: Workspace) -> str | None:
    """Return the text that a command reads from a file, a heredoc or a pipe, or None if that is unknown."""
    if command.stdin_file:
        return space.written.get(space.path(command.stdin_file))
    return piped_text if command.stdin_text is None else command.stdin_text


def standard_output(program: str, args: list[str], stdin: str | None, action: Action, space: Workspace) -> str | None:
    """Return the text that a command prints, or None if that cannot be known without running it."""
    if program in ("echo", "printf"):
        text = " ".join(word for word in args if word not in ("-e", "-n"))
        if program == "printf" or "-e" in args:
            text = decode_escapes(text)
        return text + "\n"
    if program == "cat" and action.paths:
        return space.written.get(action.paths[0])
    return stdin if program in ("cat", "tee") else None


def output_files(command: Command, program: str) -> tuple[list[str], bool]:
    """Return the files that get a command's output, by redirects or by `tee`, and whether it is added to them."""
    if program != "tee":
        return command.writes, command.appends
    tee = split_arguments(command.words[1:])
    return command.writes + tee.operands, command.appends or tee.has("-a")


def only_filters(source: Action, action: Action, command: Command) -> bool:
    """Return whether `action` only filters the output of `source`, and so is no action of its own."""
    is_reader = action.kind in LOOKING_KINDS
    reads_the_pipe = is_reader and (command.fed_operands or not action.paths)
    if not reads_the_pipe and action.kind is not Kind.HOUSEKEEPING:
        return False
    if command.fed_operands:  # `find | xargs grep` is one search, but `find | xargs cat` is a view.
        return source.kind is Kind.SEARCH and action.kind is not Kind.VIEW
    return True


def apply_filter(source: Action, filter_action: Action) -> None:
    """Change a view by the filter that it is piped to. Other kinds of action stay as they are."""
    if source.kind is not Kind.VIEW:
        return
    if filter_action.kind is Kind.SEARCH:  # `cat a | grep x` does what `grep x a` does.
        source.kind = Kind.SEARCH
        source.lines = []
    else:
        source.lines = narrow(source.lines, filter_action.lines)


def absorb(feeder: Action, action: Action, command: Command) -> None:
    """Merge into `action` the command that only serves it, as in `find | xargs sed -i` or `echo code | python`."""
    if command.fed_operands and action.kind is Kind.EDIT and not action.paths:
        action.paths = feeder.paths
    # The feeder's list is taken over and not copied, since in a long pipe it holds every command so far.
    words = feeder.args
    words.insert(0, feeder.command)
    words += ["|", action.command, *action.args]
    action.args = words


def save_output(actions: list[Action], targets: list[str], text: str | None, append: bool, space: Workspace) -> None:
    """Record that the last of `actions` was redirected into files, which may turn it into an edit or add one."""
    producer = actions[-1]
    paths = space.paths(target for target in targets if not target.startswith("/dev/"))
    for path in paths:
        space.write(path, text, append)

    if producer.command in _WRITERS and producer.kind is not Kind.RUN:
        edited = [path for path in paths if not is_litter(path) and (text or not _SAVED_OUTPUT.search(path))]
    else:
        edited = [path for path in paths if is_source(path)]
    if not edited:
        producer.args += [">", *targets]
        return

    if producer.kind in _BECOMES_EDIT:
        edit = producer
    else:
        edit = Action(Kind.EDIT, producer.command, cwd=producer.cwd)
        actions.append(edit)
    edit.kind = Kind.EDIT
    edit.paths = edited
    edit.lines = []
    edit.change = "append" if append else "write"
