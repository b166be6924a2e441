"""From parsed shell commands to actions."""

import re
from dataclasses import dataclass
from functools import lru_cache

from data.actions import editors, file_commands, text_commands
from data.actions.options import split_arguments
from data.actions.paths import is_litter, is_source, is_test_like
from data.actions.python_code import UNKNOWN_PATH, written_paths
from data.actions.shell import Command, decode_escapes, parse_shell, pipelines
from data.actions.tool_rules import ToolRules
from data.actions.toolchains import toolchain_action
from data.actions.workspace import Workspace
from data.actions.wrappers import SHELLS, program_of, unwrap
from data.record import Action, Kind
from trajlab.files import digest

_SUBMIT_MARKS = ("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT", "MINI_SWE_AGENT_FINAL_OUTPUT")
_INTERPRETERS = SHELLS | {"python", "node", "ts-node", "tsx", "ruby", "php", "Rscript"}
_FILE_COMMANDS = {
    "rm": file_commands.remove,
    "unlink": file_commands.remove,
    "cp": file_commands.copy_or_move,
    "mv": file_commands.copy_or_move,
    "touch": file_commands.touch,
    "truncate": file_commands.touch,
    "mkdir": file_commands.make_folder,
}
# Redirecting these writes a file's content. Redirecting anything else saves its output.
_WRITERS = frozenset({"cat", "echo", "printf", "tee", "sed", "awk", "head", "tail", "perl", "jq", "base64", ":"})
_SAVED_OUTPUT = re.compile(r"\.(?:diff|patch|log|out)$")
_RUNS_TESTS = re.compile(r"\b(?:pytest|unittest)\.main\(")
_NODE_WRITES = re.compile(r"""(?:write|append)FileSync\(\s*['"]([^'"]+)['"]""")
_MAX_SCRIPT_DEPTH = 2
MAX_ARGUMENT = 500  # the whole text stays on the step


@dataclass(slots=True)
class Part:
    """One pipeline of a shell command, with what decides whether the step's exit code speaks for it."""

    actions: list[Action]
    last: Action | None  # the action of its last command; None if that only filters
    programs: list[str]
    then: str
    exit_hidden: bool


@lru_cache(maxsize=1024)
def _pipelines_of(text: str) -> list[list[Command]]:
    """A quarter of all commands are repeats. The result is shared, so nothing may change it."""
    return list(pipelines(unwrap(parse_shell(text))))


class ShellReader:
    """Reads the commands of one step."""

    def __init__(self, space: Workspace, rules: ToolRules, reply: str | None, depth: int = 0) -> None:
        self._space = space
        self._rules = rules
        self._reply = reply
        self._depth = depth
        self.pipefail = False

    def read(self, text: str) -> list[Part]:
        if "end_of_" in text[-40:] and (edit := editors.MULTILINE_EDIT.match(text)):
            body = text.strip().partition("\n")[2].rpartition("\n")[0]
            action = editors.window_action(edit[1], [edit[2]], self._reply, self._space, body)
            return [Part([action], action, [edit[1]], ";", False)]
        folders: dict[tuple[int, ...], str] = {(): self._space.cwd}  # by subshell
        parts = [self._pipeline(pipeline, folders) for pipeline in _pipelines_of(text)]
        self._space.cwd = folders[()]
        return parts

    def _pipeline(self, pipeline: list[Command], folders: dict[tuple[int, ...], str]) -> Part:
        actions: list[Action] = []
        last: Action | None = None
        piped_text: str | None = None
        programs: list[str] = []
        for command in pipeline:
            programs.append(program := program_of(command.words[0]))
            scope = command.scope
            while scope not in folders:
                scope = scope[:-1]
            cwd = self._space.cwd = folders[scope]
            stdin = self._stdin(command, piped_text)
            found = self._classify(command, program, stdin or "")
            folders[command.scope] = self._space.cwd
            words = command.words[1:]
            unlisted = stdin or ""
            if max(map(len, words), default=0) > MAX_ARGUMENT:
                unlisted += "\0".join(words)
                words = [word[:MAX_ARGUMENT] for word in words]
            if actions and self._folds_into(actions[-1], found[0], command):
                actions[-1].args += ["|", program, *words]
                last = None
            else:
                input_digest = unlisted and digest(unlisted.encode("utf-8", "surrogatepass"))[:12]
                for action in found:
                    action.args, action.cwd, action.input_digest = list(words), cwd, input_digest
                if actions and (command.fed_operands or stdin is not None) and actions[-1].kind is not Kind.EDIT:
                    self._absorb(actions, found[0], command)
                actions += found
                last = found[0]
            if command.then == "|" or command.writes or program == "tee":
                piped_text = self._output(program, command.words[1:], stdin, found[0])
                tees = split_arguments(command.words[1:] if program == "tee" else [])
                if targets := command.writes + tees.operands:
                    self._save(actions, targets, piped_text, command.appends or tees.has("-a"))
        return Part(actions, last, programs, pipeline[-1].then, pipeline[-1].exit_hidden)

    def _stdin(self, command: Command, piped_text: str | None) -> str | None:
        if command.stdin_file:
            return self._space.written.get(self._space.path(command.stdin_file))
        return piped_text if command.stdin_text is None else command.stdin_text

    def _output(self, program: str, args: list[str], stdin: str | None, action: Action) -> str | None:
        """What a command prints, where that can be known."""
        if program in ("echo", "printf"):
            text = " ".join(word for word in args if word not in ("-e", "-n"))
            return (decode_escapes(text) if program == "printf" or "-e" in args else text) + "\n"
        if program == "cat" and action.paths:
            return self._space.written.get(action.paths[0])
        return stdin if program in ("cat", "tee") else None

    @staticmethod
    def _folds_into(source: Action, action: Action, command: Command) -> bool:
        """A command that only filters what it is piped is a part of the action before it."""
        is_reader = action.kind in (Kind.SEARCH, Kind.VIEW)
        if not (action.kind is Kind.HOUSEKEEPING or (is_reader and (command.fed_operands or not action.paths))):
            return False
        if command.fed_operands:
            return source.kind is Kind.SEARCH and action.kind is not Kind.VIEW
        if source.kind is Kind.VIEW and action.kind is Kind.SEARCH:  # `cat a | grep x` is `grep x a`
            source.kind, source.lines = Kind.SEARCH, []
        elif source.kind is Kind.VIEW:
            source.lines = text_commands.narrow(source.lines, action.lines)
        return True

    @staticmethod
    def _absorb(actions: list[Action], action: Action, command: Command) -> None:
        """In `find | xargs sed -i` and `echo code | python`, the first command only serves the second."""
        feeder = actions.pop()
        if command.fed_operands and action.kind is Kind.EDIT and not action.paths:
            action.paths = feeder.paths
        action.args = [feeder.command, *feeder.args, "|", action.command, *action.args]

    def _save(self, actions: list[Action], targets: list[str], text: str | None, append: bool) -> None:
        producer = actions[-1]
        paths = self._space.paths(target for target in targets if not target.startswith("/dev/"))
        for path in paths:
            self._space.write(path, text, append)
        edited = [path for path in paths if is_source(path)]
        if producer.command in _WRITERS and producer.kind is not Kind.RUN:
            edited = [path for path in paths if not is_litter(path) and (text or not _SAVED_OUTPUT.search(path))]
        if not edited:
            producer.args += [">", *targets]
            return
        if producer.kind not in (Kind.VIEW, Kind.SEARCH, Kind.HOUSEKEEPING, Kind.VCS):
            actions.append(producer := Action(Kind.EDIT, producer.command, cwd=producer.cwd))
        producer.kind, producer.paths, producer.lines = Kind.EDIT, edited, []
        producer.change = "append" if append else "write"

    def _classify(self, command: Command, program: str, stdin: str) -> list[Action]:
        space, args = self._space, command.words[1:]
        if self._rules.commands and (declared := self._rules.command_action(program, args, space)):
            return [declared]
        if handler := text_commands.HANDLERS.get(program):
            action = handler(program, args, space)
            if command.stdin_file and not action.paths:
                action.paths = space.paths([command.stdin_file])
            elif program == "cat" and not args:
                action.kind = Kind.HOUSEKEEPING
            return [action]
        if program in _INTERPRETERS:
            return self._interpreter(program, args, stdin)
        if program in _FILE_COMMANDS:
            action = _FILE_COMMANDS[program](program, args, space)
            return [action]
        if program == "git":
            return [file_commands.git(args, stdin, space)]
        if program in ("patch", "apply_patch", "applypatch"):
            return [file_commands.apply_patch(program, args, stdin, space)]
        if program in ("ed", "ex"):
            return [Action(Kind.EDIT, program, paths=space.paths(args[-1:]), change="modify")]
        if program in editors.EDITORS:
            return [editors.editor_action(program, editors.editor_arguments(args), self._reply, space)]
        if program in editors.WINDOW_TOOLS:
            return [editors.window_action(program, args, self._reply, space)]
        if program in ("submit", "exit_forfeit") or (program == "echo" and args and args[0] in _SUBMIT_MARKS):
            return [Action(Kind.SUBMIT, "submit")]
        if program in ("cd", "pushd", "popd"):
            return [self._change_folder(program, args)]
        self.pipefail |= program == "set" and "pipefail" in args and not args[0].startswith("+")
        is_file = "/" in command.words[0]
        if (
            not (is_file and program == "test")
            and (action := toolchain_action(program, args, space) or Action(Kind.UNKNOWN, program)).kind
            is not Kind.UNKNOWN
        ):
            return [action]
        return self._script(program, command.words[0], args) if is_file else [Action(Kind.UNKNOWN, program)]

    def _change_folder(self, program: str, args: list[str]) -> Action:
        space = self._space
        target = (split_arguments(args).operands or ["~"])[0]
        back = program == "popd" or target == "-"
        folder = space.previous_cwd if back else (space.paths([target]) or [space.cwd])[0]
        if not any(f"cd: {target}: {refusal}" in (self._reply or "") for refusal in ("No such", "Not a")):
            space.previous_cwd, space.cwd = space.cwd, folder
        return Action(Kind.HOUSEKEEPING, program, paths=[folder])

    def _interpreter(self, program: str, args: list[str], stdin: str) -> list[Action]:
        if args in (["--version"], ["-V"], ["-v"]):
            return [Action(Kind.HOUSEKEEPING, program)]
        if (
            program == "python"
            and "-m" in args[:-1]
            and all(
                word.startswith("-") or args[index - 1] in ("-W", "-X")
                for index, word in enumerate(args[: args.index("-m")])
            )
        ):
            module, *rest = args[args.index("-m") + 1 :]
            kind = Kind.TEST if is_test_like(module.replace(".", "/")) else Kind.RUN
            return [toolchain_action(module, rest, self._space) or Action(kind, program, module)]
        valued = "-c -W -X" if program == "python" else "-o" if program in SHELLS else "-e -p -r --eval --require"
        arguments = split_arguments(args, valued, stop_at_operand=True)
        inline = arguments.values("-c", "-e", "--eval") if program not in SHELLS else []
        if arguments.has("--test"):
            return [Action(Kind.TEST, program, paths=self._space.paths(arguments.operands))]
        if not inline and arguments.operands and arguments.operands[0] != "-":
            script, *rest = arguments.operands
            known = toolchain_action(program_of(script), rest, self._space)
            return [known] if known and known.kind is not Kind.HOUSEKEEPING else self._script(program, script, rest)
        code = inline[0] if inline else stdin
        action = Action(Kind.TEST if _RUNS_TESTS.search(code) else Kind.RUN, program, "inline")
        if program == "node" and (files := self._space.paths(_NODE_WRITES.findall(code))):
            return [Action(Kind.EDIT, program, "writes", paths=files, change="modify")]
        argv = ["-c", *arguments.operands] if inline else arguments.operands
        return self._with_writes(action, python_edits(program, code, argv, self._space) if program == "python" else [])

    def _script(self, program: str, file: str, args: list[str]) -> list[Action]:
        """A helper script's writes count here, at the step that runs it."""
        path = self._space.path(file)
        code = self._space.written.get(path, "")
        action = Action(Kind.TEST if is_test_like(path) else Kind.RUN, program, "script", paths=[path])
        if program == "python" or path.endswith(".py") or "python" in code.partition("\n")[0]:
            return self._with_writes(action, python_edits(program, code, [file, *args], self._space))
        if not code or self._depth >= _MAX_SCRIPT_DEPTH or (program in _INTERPRETERS and program not in SHELLS):
            return [action]
        cwd = self._space.cwd
        parts = ShellReader(self._space, self._rules, None, self._depth + 1).read(code)
        self._space.cwd = cwd
        inner = [inner for part in parts for inner in part.actions]
        if any(found.kind is Kind.TEST for found in inner):
            action.kind = Kind.TEST
        return self._with_writes(action, [found for found in inner if found.kind is Kind.EDIT])

    @staticmethod
    def _with_writes(action: Action, edits: list[Action]) -> list[Action]:
        return [action, *edits] if action.kind is Kind.TEST else edits or [action]


def python_edits(program: str, code: str, argv: list[str], space: Workspace) -> list[Action]:
    written = written_paths(code, tuple(argv))
    paths = [path for path in space.paths(written) if not is_litter(path)]
    return (
        [Action(Kind.EDIT, program, "writes", paths=paths, change="modify")] if paths or UNKNOWN_PATH in written else []
    )
