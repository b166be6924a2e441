"""Turn the shell commands of a step into actions. `ShellReader._classify` chooses what each program means."""

import re
from dataclasses import dataclass
from functools import lru_cache

from data.actions import editors, file_commands, pipes, text_commands
from data.actions.options import split_arguments
from data.actions.paths import is_litter, is_test_like
from data.actions.python_code import UNKNOWN_PATH, written_paths
from data.actions.shell import Command, TooLargeError, parse_shell, pipelines
from data.actions.tool_rules import ToolRules
from data.actions.toolchains import plain_name, toolchain_action
from data.actions.windows_shell import looks_like_windows, parse_windows_shell
from data.actions.workspace import Workspace
from data.actions.wrappers import SHELLS, program_of, unwrap
from data.record import Action, Kind
from trajlab.files import digest

# An action keeps this many characters of each word. The whole text stays on the step.
MAX_ARGUMENT = 500
_DIGEST_LENGTH = 12
# Shell scripts that start other shell scripts are followed this deep.
_MAX_SCRIPT_DEPTH = 2
# A step that runs its scripts again and again is read until the repeats come to this many characters.
_MAX_REPEATED_SCRIPTS = 300_000
# No system allows a longer path, so a `cd` into one has failed.
_LONGEST_PATH = 4096
# The closing word of a window tool's edit, such as `end_of_edit`, lies within this many characters of the end.
_CLOSING_WORD_REACH = 40

# mini-swe-agent submits by echoing one of these.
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
_VERSION_REQUESTS = (["--version"], ["-V"], ["-v"])
_SCRIPT_SUFFIXES = (".sh", ".ps1", ".bat", ".cmd")
# A first word of another shape, such as `$TOOL` or `},`, does not tell what ran.
_PROGRAM_NAME = re.compile(r"(?!\d+$)\w(?:[\w.+-]*[\w+])?", re.ASCII)
_RUNS_TESTS = re.compile(r"\b(?:pytest|unittest)\.main\(")
# Captures the path in `fs.writeFileSync('a.js', text)`.
_NODE_WRITES = re.compile(r"""(?:write|append)FileSync\(\s*['"]([^'"]+)['"]""")

# The working folder of each subshell, by its `Command.scope`. The step's own shell has the scope ().
_Folders = dict[tuple[int, ...], str]


@dataclass(slots=True)
class Part:
    """One pipeline of a shell command, with what is needed to tell whether the step's exit code is its own."""

    actions: list[Action]
    last: Action | None  # The action of its last command, or None if that command only filters.
    programs: list[str]
    then: str  # The operator that follows it, such as && or ;.
    exit_hidden: bool


@lru_cache(maxsize=1024)
def _pipelines_of(text: str, is_powershell: bool) -> list[list[Command]]:
    """Parse a command once, since a quarter of all commands are repeats. Callers must not change the result."""
    parse = parse_windows_shell if is_powershell or looks_like_windows(text) else parse_shell
    return list(pipelines(unwrap(parse(text))))


def _folder_of(scope: tuple[int, ...], folders: _Folders) -> str:
    """Return a subshell's working folder. A new subshell starts in the folder of the shell around it."""
    while scope not in folders:
        scope = scope[:-1]
    return folders[scope]


def _kept_words(args: list[str], stdin: str | None) -> tuple[list[str], str]:
    """Return the words that an action keeps, and the text that they leave out: the input and any long words."""
    left_out = stdin or ""
    for argument in args:
        if len(argument) > MAX_ARGUMENT:
            return [word[:MAX_ARGUMENT] for word in args], left_out + "\0".join(args)
    return args, left_out


def _short_digest(text: str) -> str:
    return digest(text.encode("utf-8", "surrogatepass"))[:_DIGEST_LENGTH]


def _module_and_arguments(args: list[str]) -> list[str]:
    """Return the words after `-m` in `python -m module ...`, or nothing if Python is not given a module."""
    if "-m" not in args[:-1]:
        return []
    flag_position = args.index("-m")
    for index, word in enumerate(args[:flag_position]):
        is_python_option = word.startswith("-") or args[index - 1] in ("-W", "-X")
        if not is_python_option:  # In `python a.py -m x`, the -m belongs to the script.
            return []
    return args[flag_position + 1 :]


def _options_with_values(interpreter: str) -> str:
    if interpreter == "python":
        return "-c -W -X"
    if interpreter in SHELLS:
        return "-o"
    return "-e -p -r --eval --require"


def _with_writes(action: Action, edits: list[Action]) -> list[Action]:
    """Return the actions of a script. One that writes files counts as those edits, but a test also stays a test."""
    if action.kind is Kind.TEST:
        return [action, *edits]
    return edits or [action]


class ShellReader:
    """Reads the commands of one step, and keeps the workspace up to date with what they do."""

    def __init__(self, space: Workspace, rules: ToolRules, reply: str | None, depth: int = 0) -> None:
        self._space = space
        self._rules = rules
        self._reply = reply
        self._depth = depth
        self._scripts_read: set[str] = set()
        self._repeated_characters = 0
        self.pipefail = False  # Whether the commands ran `set -o pipefail`.

    def read(self, text: str, is_powershell: bool = False) -> list[Part]:
        """Return one part for each pipeline in the text."""
        may_be_edit = "end_of_" in text[-_CLOSING_WORD_REACH:]
        edit = editors.MULTILINE_EDIT.match(text) if may_be_edit else None
        if edit:
            tool, line_numbers = edit.groups()
            after_first_line = text.strip().partition("\n")[2]
            body = after_first_line.rpartition("\n")[0]
            action = editors.window_action(tool, [line_numbers], self._reply, self._space, body)
            return [Part([action], last=action, programs=[tool], then=";", exit_hidden=False)]
        folders: _Folders = {(): self._space.cwd}
        parts = [self._pipeline(pipeline, folders) for pipeline in _pipelines_of(text, is_powershell)]
        self._space.cwd = folders[()]
        return parts

    def _pipeline(self, pipeline: list[Command], folders: _Folders) -> Part:
        space = self._space
        actions: list[Action] = []
        last: Action | None = None
        piped_text: str | None = None
        programs: list[str] = []
        for command in pipeline:
            program = program_of(command.words[0])
            programs.append(program)
            args = command.words[1:]

            # Work out what the command would do alone. A `cd` changes the folder of its own subshell only.
            cwd = _folder_of(command.scope, folders)
            space.cwd = cwd
            stdin = pipes.standard_input(command, piped_text, space)
            new_actions = self._classify(command, program, args, stdin or "")
            folders[command.scope] = space.cwd
            main_action = new_actions[0]

            # Join it to the commands that are piped into it.
            words, left_out = _kept_words(args, stdin)
            if actions and pipes.only_filters(actions[-1], main_action, command):
                pipes.apply_filter(actions[-1], main_action)
                actions[-1].args += ["|", program, *words]
                last = None
            else:
                input_digest = _short_digest(left_out) if left_out else ""
                for action in new_actions:
                    action.args = list(words)
                    action.cwd = cwd
                    action.input_digest = input_digest
                is_fed = command.fed_operands or stdin is not None
                if actions and is_fed and actions[-1].kind is not Kind.EDIT:
                    pipes.absorb(actions.pop(), main_action, command)
                actions += new_actions
                last = main_action

            # Follow its output into the next command, or into files.
            if command.then == "|" or command.writes or program == "tee":
                piped_text = pipes.standard_output(program, args, stdin, main_action, space)
                targets, appends = pipes.output_files(command, program)
                if targets:
                    pipes.save_output(actions, targets, piped_text, appends, space)
        return Part(actions, last, programs, pipeline[-1].then, pipeline[-1].exit_hidden)

    def _classify(self, command: Command, program: str, args: list[str], stdin: str) -> list[Action]:
        """Return what one command does. That is one action, unless it is a test that also writes files."""
        space = self._space
        if declared := self._rules.command_action(program, args, space):
            return [declared]
        name = plain_name(program)
        if handler := text_commands.HANDLERS.get(name):
            action = handler(name, args, space)
            if command.stdin_file and not action.paths:
                action.paths = space.paths([command.stdin_file])
            elif program == "cat" and not args:
                action.kind = Kind.HOUSEKEEPING
            return [action]
        if program in _INTERPRETERS:
            return self._interpreter(program, args, stdin)
        if program in _FILE_COMMANDS:
            return [_FILE_COMMANDS[program](program, args, space)]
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
        if program == "set" and "pipefail" in args and not args[0].startswith("+"):
            self.pipefail = True

        is_file = "/" in command.words[0] or command.words[0].endswith(_SCRIPT_SUFFIXES)
        is_test_script = is_file and program == "test"  # SymPy's `bin/test` is not the shell's own `test`.
        known = None if is_test_script else toolchain_action(program, args, space)
        if known:
            return [known]
        if is_file:
            return self._script(program, command.words[0], args)
        return [Action(Kind.RUN if _PROGRAM_NAME.fullmatch(program) else Kind.UNKNOWN, program)]

    def _change_folder(self, program: str, args: list[str]) -> Action:
        space = self._space
        operands = split_arguments(args).operands
        target = operands[0] if operands else "~"
        if program == "popd" or target == "-":
            folder = space.previous_cwd
        else:
            resolved = space.paths([target])
            folder = resolved[0] if resolved else space.cwd
        reply = self._reply or ""
        was_refused = "cd: " in reply and (f"cd: {target}: No such" in reply or f"cd: {target}: Not a" in reply)
        if not was_refused and len(folder) <= _LONGEST_PATH:
            space.previous_cwd = space.cwd
            space.cwd = folder
        return Action(Kind.HOUSEKEEPING, program, paths=[folder])

    def _interpreter(self, program: str, args: list[str], stdin: str) -> list[Action]:
        """Return the actions of `python`, `node`, `bash` and the like, which run a module, a script or inline code."""
        if args in _VERSION_REQUESTS:
            return [Action(Kind.HOUSEKEEPING, program)]
        module_words = _module_and_arguments(args) if program == "python" else []
        if module_words:
            module, *rest = module_words
            kind = Kind.TEST if is_test_like(module.replace(".", "/")) else Kind.RUN
            return [toolchain_action(module, rest, self._space) or Action(kind, program, module)]

        arguments = split_arguments(args, _options_with_values(program), stop_at_operand=True)
        operands = arguments.operands
        if arguments.has("--test"):
            return [Action(Kind.TEST, program, paths=self._space.paths(operands))]
        inline = arguments.values("-c", "-e", "--eval")
        if inline and program not in SHELLS:
            return self._inline_code(program, inline[0], ["-c", *operands])
        if not operands or operands[0] == "-":
            return self._inline_code(program, stdin, operands)

        script, *rest = operands
        known = toolchain_action(program_of(script), rest, self._space)  # As in `python setup.py install`.
        if known and known.kind is not Kind.HOUSEKEEPING:
            return [known]
        return self._script(program, script, rest)

    def _inline_code(self, program: str, code: str, argv: list[str]) -> list[Action]:
        node_writes = _NODE_WRITES.findall(code) if program == "node" else []
        if files := self._space.paths(node_writes):
            return [Action(Kind.EDIT, program, "writes", paths=files, change="modify")]
        action = Action(Kind.TEST if _RUNS_TESTS.search(code) else Kind.RUN, program, "inline")
        edits = python_edits(program, code, argv, self._space) if program == "python" else []
        return _with_writes(action, edits)

    def _script(self, program: str, file: str, args: list[str]) -> list[Action]:
        """Return the actions of a script file. If the agent wrote it, its writes count at this step, which runs it."""
        path = self._space.path(file)
        code = self._space.written.get(path, "")
        action = Action(Kind.TEST if is_test_like(path) else Kind.RUN, program, "script", paths=[path])
        if program == "python" or path.endswith(".py") or "python" in code.partition("\n")[0]:
            return _with_writes(action, python_edits(program, code, [file, *args], self._space))
        is_other_language = program in _INTERPRETERS and program not in SHELLS
        if not code or is_other_language or self._depth >= _MAX_SCRIPT_DEPTH:
            return [action]

        cwd = self._space.cwd
        parts = self._read_script(code)
        self._space.cwd = cwd  # A `cd` inside a script does not outlast it.
        inner_actions = [inner for part in parts for inner in part.actions]
        if any(inner.kind is Kind.TEST for inner in inner_actions):
            action.kind = Kind.TEST
        return _with_writes(action, [inner for inner in inner_actions if inner.kind is Kind.EDIT])

    def _read_script(self, code: str) -> list[Part]:
        reader = ShellReader(self._space, self._rules, None, self._depth + 1)
        parts = reader.read(code)
        self._repeated_characters += reader._repeated_characters
        if code in self._scripts_read:
            self._repeated_characters += len(code)
        self._scripts_read.add(code)
        if self._repeated_characters > _MAX_REPEATED_SCRIPTS:
            raise TooLargeError
        return parts


def python_edits(program: str, code: str, argv: list[str], space: Workspace) -> list[Action]:
    """Return one edit of all the files that some Python code writes, or no action if it writes none."""
    written = written_paths(code, tuple(argv))
    if not written:
        return []
    paths = [path for path in space.paths(written) if not is_litter(path)]
    if paths or UNKNOWN_PATH in written:
        return [Action(Kind.EDIT, program, "writes", paths=paths, change="modify")]
    return []
