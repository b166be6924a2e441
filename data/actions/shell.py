"""Shell text to a flat list of simple commands, by tree-sitter-bash."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_HEREDOC = re.compile(rb"""<<(-?)[ \t]*(?:'([^'\n]+)'|"([^"\n]+)"|\\?([^\s;&|<>()'"]+))""")
_LINE_END = re.compile(rb"(?<!\\)\n")
_PLAIN_COMMAND = re.compile(r"[\w./=:,+-][\w./=:,+ -]*").fullmatch
_PLAIN = re.compile(r"[\w./=:,+-]+").fullmatch
_ESCAPED_IN_STRING = r'\\([$`"\\])'
_HEREDOC_FILE = "/__heredoc__/"
_OPERATORS = frozenset({"&&", "||", "|", "|&", ";", "&"})
_SEQUENCES = frozenset({"program", "list", "pipeline", "compound_statement", "ERROR"})
_BRANCHES = frozenset(
    {"if_statement", "elif_clause", "else_clause", "while_statement", "c_style_for_statement"}
    | {"for_statement", "do_group", "case_statement", "case_item"}
)
_REDIRECTS = frozenset({"file_redirect", "herestring_redirect", "heredoc_redirect"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})


@dataclass(slots=True)
class Command:
    words: list[str]
    then: str = ";"  # the operator that follows: ;, &&, ||, | or &
    scope: tuple[int, ...] = ()  # the subshells around it, which a `cd` does not outlast
    exit_hidden: bool = False  # negated, substituted, or in a branch or loop
    writes: list[str] = field(default_factory=list)  # where standard output is redirected
    appends: bool = False
    stdin_file: str = ""
    stdin_text: str | None = None
    fed_operands: bool = False  # xargs or find supplies further operands


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def _opens_heredoc(root: Node, position: int) -> bool:
    token = root.descendant_for_byte_range(position, position + 2)
    if token is None or token.type not in ("<<", "<<-"):
        return False
    return token.parent is None or token.parent.type != "binary_expression"


def _lift_heredocs(source: bytes) -> tuple[bytes, list[str]]:
    """Swap each heredoc for a redirect from a numbered file.

    The grammar misreads `cat <<EOF > a; ls` and body lines that start with the delimiter. So it only
    decides which `<<` opens a heredoc, and the body is cut by bash's own rule.
    """
    bodies: list[str] = []
    whole: Node | None = None
    position = 0
    while opener := _HEREDOC.search(source, position):
        position = opener.start() + 2
        line_end = _LINE_END.search(source, opener.end())
        start = line_end.end() if line_end else len(source)
        delimiter = opener[2] or opener[3] or opener[4]
        # The body is most of the text, so try without it first.
        root = whole or _parser().parse(source[:start] + delimiter + b"\n").root_node
        if whole is None and root.has_error:
            root = whole = _parser().parse(source).root_node
        if not _opens_heredoc(root, opener.start()):
            continue
        indent = rb"\t*" if opener[1] else b""
        closer = re.compile(rb"\n" + indent + re.escape(delimiter) + rb"\r?(?:\n|\Z)").search(source, start - 1)
        end, rest = (closer.start() + 1, closer.end()) if closer else (len(source), len(source))
        redirect = f"< {_HEREDOC_FILE}{len(bodies)} ".encode()
        bodies.append(source[start:end].decode())
        source = source[: opener.start()] + redirect + source[opener.end() : start] + source[rest:]
        whole = None
    return source, bodies


def _unescape(text: str, pattern: str) -> str:
    return re.sub(pattern, r"\1", text.replace("\\\n", "")) if "\\" in text else text


class _Flattener:
    """Operators are kept in reading order, which also undoes the grammar's habit of binding `>` to a whole list."""

    def __init__(self, source: bytes, heredocs: list[str]) -> None:
        self._source = source
        self.commands: list[Command] = []
        self._heredocs = heredocs
        self._variables: dict[str, list[str]] = {}
        self._functions: dict[str, Node] = {}
        self._scope: tuple[int, ...] = ()
        self._hidden = False

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def visit(self, node: Node) -> None:
        kind = node.type
        if kind == "command":
            self._command(node)
        elif kind in _SEQUENCES:
            self.sequence(node)
        elif kind == "redirected_statement":
            self._redirected(node)
        elif kind == "subshell":
            self._nested(node, subshell=True, hidden=False)
        elif kind in _BRANCHES or kind == "negated_command":
            if kind == "for_statement" and (variable := node.child_by_field_name("variable")):
                values = node.children_by_field_name("value")
                self._variables[self._text(variable)] = [word for value in values for word in self._words(value)]
            self._nested(node, subshell=False, hidden=True)
        elif kind == "function_definition":
            name, body = node.child_by_field_name("name"), node.child_by_field_name("body")
            if name and body:
                self._functions[self._text(name)] = body
        elif kind in ("variable_assignment", "variable_assignments", "declaration_command", "unset_command"):
            for assignment in (node, *node.named_children):
                if assignment.type == "variable_assignment":
                    self._assign(assignment)
            self._add(["export"])
        elif kind == "test_command":
            self._add(["test"])

    def _add(self, words: list[str]) -> Command:
        self.commands.append(Command(words, scope=self._scope, exit_hidden=self._hidden))
        return self.commands[-1]

    def sequence(self, node: Node) -> None:
        pending = node.children[::-1]
        while pending:
            child = pending.pop()
            kind = child.type
            if kind == "command":
                self._command(child)
            elif kind == "list":  # nested once for every &&, so not by recursion
                pending.extend(child.children[::-1])
            elif kind in _OPERATORS:
                if self.commands:
                    self.commands[-1].then = "|" if kind == "|&" else kind
            else:
                self.visit(child)

    def _nested(self, node: Node, subshell: bool, hidden: bool) -> None:
        outer = self._scope, self._hidden
        if subshell:
            self._scope += (node.start_byte,)
        self._hidden |= hidden
        self.sequence(node)
        self._scope, self._hidden = outer

    def _assign(self, node: Node) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        if name and value:
            self._variables[self._text(name)] = self._words(value)

    def _command(self, node: Node) -> None:
        text = self._text(node)
        if _PLAIN_COMMAND(text) and "=" not in (plain := text.split())[0] and plain[0] not in self._functions:
            self._add(plain)  # nothing quoted or expanded, so its words need no walk
            return
        words: list[str] = []
        redirects = []
        for child in node.named_children:
            kind = child.type
            if kind in ("word", "command_name") and _PLAIN(text := self._text(child)):
                words.append(text)  # most words, and much quicker than the general way
            elif kind in _REDIRECTS:
                redirects.append(child)
            elif kind == "subshell":  # as in `time (make)`
                self.visit(child)
            elif kind not in ("variable_assignment", "comment"):
                words += self._words(child)
        if words and (body := self._functions.pop(words[0], None)):  # popped, so recursion ends
            self.visit(body)
            self._functions[words[0]] = body
            return
        command = self._add(words if words and words[0] else [":"])
        for redirect in redirects:
            self._redirect(redirect, command)

    def _redirected(self, node: Node) -> None:
        before = len(self.commands)
        if body := node.child_by_field_name("body"):
            self.visit(body)
        command = self.commands[-1] if len(self.commands) > before else self._add([":"])
        for child in node.named_children:
            if child.type in _REDIRECTS:
                self._redirect(child, command)

    def _redirect(self, node: Node, command: Command) -> None:
        if node.type == "heredoc_redirect":  # one that could not be lifted
            command.stdin_text = ""
            return
        descriptor, operator, targets = "1", "", []
        for child in node.children:
            if child.type == "file_descriptor":
                descriptor = self._text(child)
            elif child.is_named:
                targets += self._words(child)
            else:
                operator = child.type
        if not targets:
            return
        target = targets[0]
        command.words += targets[1:]  # in `grep > out x`, the grammar takes x for a second target
        number = target.removeprefix(_HEREDOC_FILE)
        if operator == "<<<":
            command.stdin_text = target + "\n"
        elif operator == "<" and number != target and number.isdecimal() and int(number) < len(self._heredocs):
            command.stdin_text = self._heredocs[int(number)]
        elif operator == "<":
            command.stdin_file = target
        elif operator in (">", ">>", ">|", "&>", "&>>") and descriptor == "1" and not target.startswith("/dev/"):
            command.writes.append(target)
            command.appends = operator.endswith(">>")

    def _words(self, node: Node) -> list[str]:
        """One word, or one for each value of a loop variable in it."""
        kind = node.type
        if kind == "word":
            return [_unescape(self._text(node), r"\\(.)")]
        if kind == "raw_string":
            return [self._text(node)[1:-1]]
        if kind == "ansi_c_string":
            return [decode_escapes(self._text(node)[2:-1])]
        if kind in ("simple_expansion", "expansion"):
            return self._variables.get(self._text(node).strip("${}")) or [self._text(node)]
        if kind in _SUBSTITUTIONS:
            self._nested(node, subshell=True, hidden=True)
            return ["$(...)"]
        if kind == "string":
            text = self._text(node)
            if "$" in text or "`" in text:
                return _joined(self._string_parts(node))
            return [_unescape(text[1:].removesuffix('"'), _ESCAPED_IN_STRING)]
        if kind in ("concatenation", "command_name"):
            return _joined(self._words(child) for child in node.children)
        return [self._text(node)]

    def _string_parts(self, node: Node) -> Iterator[list[str]]:
        raw, position = self._source[node.start_byte : node.end_byte], 1
        for child in node.named_children:
            if child.type != "string_content":
                yield [_unescape(raw[position : child.start_byte - node.start_byte].decode(), _ESCAPED_IN_STRING)]
                yield self._words(child)
                position = child.end_byte - node.start_byte
        yield [_unescape(raw[position:].decode().removesuffix('"'), _ESCAPED_IN_STRING)]


def _joined(parts: Iterator[list[str]]) -> list[str]:
    choices = list(parts)
    longest = max(map(len, choices), default=1)
    return ["".join(choice[index % len(choice)] for choice in choices) for index in range(longest)]


def decode_escapes(text: str) -> str:
    """Turn `\\n` and its common kin into characters, as `$'...'`, printf and `echo -e` do."""
    return re.sub(r"""\\[nrt\\'"]""", lambda match: codecs.decode(match[0], "unicode_escape"), text)


def parse_shell(text: str) -> list[Command]:
    if _PLAIN_COMMAND(text) and "=" not in (words := text.split())[0]:
        return [Command(words)]  # bare words have no syntax to parse, and they are a quarter of all commands
    source, heredocs = _lift_heredocs(text.encode()) if "<<" in text else (text.encode(), [])
    flattener = _Flattener(source, heredocs)
    flattener.sequence(_parser().parse(source).root_node)
    return flattener.commands


def pipelines(commands: list[Command]) -> Iterator[list[Command]]:
    start = 0
    for end, command in enumerate(commands, 1):
        if command.then != "|" or end == len(commands):
            yield commands[start:end]
            start = end
