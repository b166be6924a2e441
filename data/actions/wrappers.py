"""See through commands that only start another: `bash -lc`, `timeout`, `env`, `xargs`, `npx`, `python -m`."""

import re
from dataclasses import replace
from functools import lru_cache

from data.actions.options import split_arguments
from data.actions.shell import Command, parse_shell

SHELLS = frozenset({"bash", "sh", "zsh", "dash", "ksh"})
# wrapper -> (its options that take a value, how many operands are its own)
_WRAPPERS = {
    "timeout": ("-s -k --signal --kill-after", 1),
    "env": ("-u -C --unset --chdir", 0),
    "cross-env": ("", 0),
    "time": ("-f -o", 0),
    "sudo": ("-u -g", 0),
    "nohup": ("", 0),
    "nice": ("-n", 0),
    "stdbuf": ("-i -o -e", 0),
    "exec": ("", 0),
    "command": ("", 0),
    "xvfb-run": ("-s -n -e -f --server-args --server-num", 0),
    "xargs": ("-I -n -P -L -d -a -s -E", 0),
    "npx": ("-p --package", 0),
    "bunx": ("", 0),
    "uvx": ("--from --with --python", 0),
    "uv run": ("--with --python -p --extra --group --project --directory", 0),
    "poetry run": ("", 0),
    "pipenv run": ("", 0),
    "pdm run": ("", 0),
    "bundle exec": ("", 0),
    "conda run": ("-n -p --name --prefix --cwd", 0),
    "npm exec": ("", 0),
    "pnpm exec": ("", 0),
    "yarn exec": ("", 0),
}
_FIRST_WORDS = frozenset(name.split()[0] for name in _WRAPPERS) | SHELLS | {"find", "coverage", "eval"}
_PYTHON = re.compile(r"(?:python|pypy|ipython)[\d.]*(?:\.exe)?|\$\{?PYTHON\}?")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
MAX_DEPTH = 8


@lru_cache(maxsize=4096)
def program_of(word: str) -> str:
    name = word.rpartition("/")[2]
    if _PYTHON.fullmatch(name):
        return "python"
    return "pip" if name.startswith("pip3") else name


def _inner_words(program: str, args: list[str]) -> list[str]:
    """The wrapped command, or nothing if this is not a wrapper."""
    if program == "yarn" and args[:1] == ["cross-env"]:
        return args
    if program == "coverage" and args[:1] == ["run"]:
        rest = split_arguments(args[1:], "--source --rcfile --include --omit", stop_at_operand=True)
        return ["python", *["-m"] * rest.has("-m"), *rest.operands]
    if args and f"{program} {args[0]}" in _WRAPPERS:
        program, args = f"{program} {args[0]}", args[1:]
    if program not in _WRAPPERS or (program == "command" and args[:1] in (["-v"], ["-V"])):
        return []
    valued, own = _WRAPPERS[program]
    words = split_arguments(args, valued, stop_at_operand=True).operands[own:]
    while words and _ASSIGNMENT.match(words[0]):
        del words[0]
    return words


def _inline_script(command: Command, program: str) -> str | None:
    if program == "eval":
        return " ".join(command.words[1:])
    arguments = split_arguments(command.words[1:], "-o -O", stop_at_operand=True)
    if arguments.has("-c") and arguments.operands:
        return arguments.operands[0]
    return None if arguments.operands else command.stdin_text


def _splice(outer: Command, script: str, scope: int, depth: int) -> list[Command]:
    """The script's commands, standing where the shell that runs them stood."""
    inner = unwrap(parse_shell(script), depth + 1)
    if not inner:
        return [replace(outer, words=[":"])]
    if "pipefail" in outer.words[1:-1]:
        inner.insert(0, Command(["set", "-o", "pipefail"]))
    for command in inner:
        command.scope = (*outer.scope, -1 - scope, *command.scope)
        command.exit_hidden |= outer.exit_hidden
        command.fed_operands |= outer.fed_operands
    inner[-1].then = outer.then
    inner[-1].writes += outer.writes
    return inner


def _split_find(command: Command, depth: int) -> list[Command]:
    """`find ... -exec cmd {} ;` does what `find ... | xargs cmd` does."""
    words = command.words
    start = next((index for index, word in enumerate(words) if word in ("-exec", "-execdir", "-delete")), 0)
    if not start:
        return [command]
    end = next((index for index in range(start, len(words)) if words[index] in (";", "+")), len(words))
    inner = ["rm"] if words[start] == "-delete" else words[start + 1 : end] or [":"]
    finder = replace(command, words=words[:start], then="|", writes=[])
    return [finder, *unwrap([replace(command, words=inner, fed_operands=True)], depth + 1)]


def unwrap(commands: list[Command], depth: int = 0) -> list[Command]:
    unwrapped = []
    for index, command in enumerate(commands):
        program = program_of(command.words[0])
        if depth > MAX_DEPTH or program not in _FIRST_WORDS:
            unwrapped.append(command)
            continue
        while inner := _inner_words(program, command.words[1:]):
            command.fed_operands |= program == "xargs"
            command.words, program = inner, program_of(inner[0])
        if (program in SHELLS or program == "eval") and (script := _inline_script(command, program)) is not None:
            unwrapped += _splice(command, script, index, depth)
        elif program == "find":
            unwrapped += _split_find(command, depth)
        else:
            unwrapped.append(command)
    return unwrapped
