"""What tools do, as declared in TOML files: those in `tools/`, and the user's own."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data.actions.options import split_arguments
from data.actions.workspace import Workspace
from data.record import END_OF_FILE, Action, Kind
from trajlab.errors import UserError

SHIPPED = Path(__file__).parent / "tools"
# Tools whose argument is read further: as a shell command, as Python, or as a patch.
CARRIERS = ("shell", "python", "patch")
_KEYS = ("kind", "text", "path", "start", "end", "count", "change")


@dataclass(frozen=True)
class Rule:
    """Each field but `kind` and `change` lists the arguments that may hold that value."""

    kind: str
    text: tuple[str, ...] = ()
    path: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    end: tuple[str, ...] = ()
    count: tuple[str, ...] = ()
    change: str = "modify"

    def action(self, name: str, arguments: Mapping[str, Any], space: Workspace) -> Action:
        kind = Kind(self.kind)
        given = first_value(arguments, self.path)
        # Some tools address a part of a file, as in `a.ts#10-20:Method`.
        names = [
            re.sub(r"#L?\d.*", "", path)
            for path in (given if isinstance(given, list) else [given])
            if isinstance(path, str)
        ]
        action = Action(kind, name, paths=space.paths(names), change=self.change if kind is Kind.EDIT else "")
        start, end, count = (_line(first_value(arguments, keys)) for keys in (self.start, self.end, self.count))
        if start or end or count:
            start = start or 1
            action.lines = [(start, end or (start + count - 1 if count else END_OF_FILE))]
        return action


def _line(value: object) -> int:
    return int(str(value)) if re.fullmatch(r"\d{1,9}", str(value)) else 0


def first_value(arguments: Mapping[str, Any], keys: Sequence[str]) -> Any:
    for key in keys:
        value: Any = arguments
        for part in key.split("."):
            value = value.get(part) if isinstance(value, Mapping) else None
        if value is not None:
            return value
    return None


@dataclass(frozen=True)
class ToolRules:
    tools: dict[str, Rule] = field(default_factory=dict)
    commands: dict[str, Rule] = field(default_factory=dict)

    def for_tool(self, name: str) -> Rule | None:
        """A tool of an MCP server is called `server/tool`, and may be declared with or without the server."""
        if rule := self.tools.get(name):
            return rule
        name = name.removeprefix("mcp__").replace("__", "/", 1) if name.startswith("mcp__") else name
        return self.tools.get(name) or self.tools.get(name.rpartition("/")[2])

    def command_action(self, program: str, args: list[str], space: Workspace) -> Action | None:
        if rule := self.commands.get(program):
            operands = split_arguments(args).operands
            return rule.action(program, {str(place): word for place, word in enumerate(operands, 1)}, space)
        return None


def _rule(declared: object, where: str, kinds: Sequence[str]) -> Rule:
    fields = {"kind": declared} if isinstance(declared, str) else declared
    if not isinstance(fields, dict) or fields.get("kind") not in kinds:
        raise UserError(f"{where} needs a kind, one of: {', '.join(kinds)}")
    if unknown := set(fields) - set(_KEYS):
        raise UserError(f"{where} has the unknown key {min(unknown)!r}; the keys are: {', '.join(_KEYS)}")
    if fields["kind"] in CARRIERS and "text" not in fields:
        raise UserError(f'{where} must name the argument that holds its text, as in text = "command"')
    values: dict[str, Any] = {
        key: str(value) if key in ("kind", "change") else tuple(map(str, value if isinstance(value, list) else [value]))
        for key, value in fields.items()
    }
    return Rule(**values)


def load_rules(user_files: Sequence[Path] = (), parser_tools: Mapping[str, Any] | None = None) -> ToolRules:
    """The shipped rules, then the user's, which win."""
    rules = ToolRules()
    for file in (*sorted(SHIPPED.glob("*.toml")), *user_files):
        try:
            raw = file.read_bytes()
            sections = tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
        except OSError as error:
            raise UserError(f"cannot read the tools file {file} ({error.strerror}): check --tools") from error
        except ValueError as error:
            raise UserError(f"the tools file {file} is not valid TOML ({error}): see docs/actions.md") from error
        for section, entries in sections.items():
            if section not in ("tools", "commands") or not isinstance(entries, dict):
                raise UserError(f"{file}: {section!r} must stand under [tools] or [commands]")
            kinds = [*Kind, *CARRIERS] if section == "tools" else [*Kind]
            for name, declared in entries.items():
                getattr(rules, section)[name] = _rule(declared, f"{file}: {name!r}", kinds)
    for name, declared in (parser_tools or {}).items():
        rules.tools[name] = _rule(declared, f"the parser's TOOLS: {name!r}", [*Kind, *CARRIERS])
    return rules
