"""Rules that say what a tool does. They are declared in TOML files: those in `tools/`, and the user's own."""

import codecs
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from data.actions.options import split_arguments
from data.actions.workspace import Workspace
from data.record import END_OF_FILE, Action, Kind
from trajlab.errors import UserError

SHIPPED = Path(__file__).parent / "tools"
# The argument of a tool of these kinds is read further: as a shell command, as Python, or as a patch.
CARRIERS = ("shell", "python", "patch")
_KEYS = ("kind", "text", "path", "start", "end", "count", "change")
# Some tools address a part of a file. This matches what follows the path in `a.ts#10-20:Method`.
_PART_OF_FILE = re.compile(r"#L?\d.*")


@dataclass(frozen=True)
class Rule:
    """What one tool does. Each field but `kind` and `change` lists the arguments that may hold that value."""

    kind: str
    text: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    end: tuple[str, ...] = ()
    count: tuple[str, ...] = ()
    change: str = "modify"

    def action(self, name: str, arguments: Mapping[str, Any], space: Workspace) -> Action:
        """Return the action of a call to the tool `name` with these arguments."""
        kind = Kind(self.kind)
        paths = [path for path in _as_list(first_value(arguments, self.path)) if isinstance(path, str)]
        files = dict.fromkeys(_PART_OF_FILE.sub("", path) for path in paths)
        change = self.change if kind is Kind.EDIT else ""
        return Action(kind, name, paths=space.paths(files), lines=self._lines(arguments), change=change)

    def _lines(self, arguments: Mapping[str, Any]) -> list[tuple[int, int]]:
        start = _line(first_value(arguments, self.start))
        end = _line(first_value(arguments, self.end))
        count = _line(first_value(arguments, self.count))
        if not (start or end or count):
            return []
        start = start or 1
        if not end:
            end = start + count - 1 if count else END_OF_FILE
        return [(start, end)]


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _line(value: object) -> int:
    """Return a value as a line number, or 0 if it is none."""
    return int(str(value)) if re.fullmatch(r"\d{1,9}", str(value)) else 0


def _inside(value: Any, key: str) -> Any:
    """Return what an object holds under a key, or what each object of a list holds. Return None if nothing does."""
    if isinstance(value, list):
        return [entry[key] for entry in value if isinstance(entry, Mapping) and key in entry] or None
    return value.get(key) if isinstance(value, Mapping) else None


def first_value(arguments: Mapping[str, Any], keys: Sequence[str]) -> Any:
    """Return the value of the first of `keys` that is given, or None. The key `a.b` is `b` inside `a`."""
    for key in keys:
        value = reduce(_inside, key.split("."), arguments) if "." in key else arguments.get(key)
        if value is not None:
            return value
    return None


@dataclass(frozen=True)
class ToolRules:
    """The rules for function calls (`tools`) and for programs in the shell (`commands`), by name."""

    tools: dict[str, Rule] = field(default_factory=dict)
    commands: dict[str, Rule] = field(default_factory=dict)

    def for_tool(self, name: str) -> Rule | None:
        """Return a tool's rule. An MCP tool, `server/tool`, may be declared with or without its server."""
        if rule := self.tools.get(name):
            return rule
        if name.startswith("mcp__"):  # Claude Code spells it `mcp__server__tool`.
            name = name.removeprefix("mcp__").replace("__", "/", 1)
        return self.tools.get(name) or self.tools.get(name.rpartition("/")[2])

    def command_action(self, program: str, args: list[str], space: Workspace) -> Action | None:
        """Return the action of a declared program, or None. Its rule calls the operands "1", "2" and so on."""
        if rule := self.commands.get(program):
            operands = split_arguments(args).operands
            return rule.action(program, {str(place): word for place, word in enumerate(operands, 1)}, space)
        return None


def _rule(declared: object, where: str, kinds: Sequence[str]) -> Rule:
    """Return a declaration as a rule. If it is wrong, raise a UserError that starts with `where`."""
    fields = {"kind": declared} if isinstance(declared, str) else declared
    if not isinstance(fields, dict) or fields.get("kind") not in kinds:
        raise UserError(f"{where} needs a kind, one of: {', '.join(kinds)}")
    if unknown := set(fields) - set(_KEYS):
        raise UserError(f"{where} has the unknown key {min(unknown)!r}; the keys are: {', '.join(_KEYS)}")
    if fields["kind"] in CARRIERS and "text" not in fields:
        raise UserError(f'{where} must name the argument that holds its text, as in text = "command"')
    values: dict[str, Any] = {}
    for key, value in fields.items():
        if key in ("kind", "change"):
            values[key] = str(value)
        else:
            values[key] = tuple(map(str, _as_list(value)))
    return Rule(**values)


def _read_toml(file: Path) -> dict[str, Any]:
    try:
        raw = file.read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return tomllib.loads(raw.decode("utf-16" if is_utf16 else "utf-8-sig"))
    except OSError as error:
        raise UserError(f"cannot read the tools file {file} ({error.strerror}): check --tools") from error
    except ValueError as error:
        raise UserError(f"the tools file {file} is not valid TOML ({error}): see docs/actions.md") from error


def load_rules(user_files: Sequence[Path] = (), parser_tools: Mapping[str, Any] | None = None) -> ToolRules:
    """Return the shipped rules, overridden by the user's files, and those by the TOOLS of the user's parser."""
    rules = ToolRules()
    for file in (*sorted(SHIPPED.glob("*.toml")), *user_files):
        for section, entries in _read_toml(file).items():
            if section not in ("tools", "commands") or not isinstance(entries, dict):
                raise UserError(f"{file}: {section!r} must stand under [tools] or [commands]")
            kinds = [*Kind, *CARRIERS] if section == "tools" else [*Kind]
            for name, declared in entries.items():
                getattr(rules, section)[name] = _rule(declared, f"{file}: {name!r}", kinds)
    for name, declared in (parser_tools or {}).items():
        rules.tools[name] = _rule(declared, f"the parser's TOOLS: {name!r}", [*Kind, *CARRIERS])
    return rules
