"""Parse shell text into a flat list of simple commands, with tree-sitter-bash."""

import codecs
import re
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from data.actions.heredocs import lift_heredocs
from data.actions.simple_commands import ESCAPED_IN_STRING, STANDARD_OUTPUT, parse_simple_commands, unescape
from data.actions.simple_commands import Command as Command

# These match a command, and a word, in which nothing is quoted, expanded or redirected.
_PLAIN_COMMAND = re.compile(r"[\w./=:,+-][\w./=:,+ -]*").fullmatch
_PLAIN = re.compile(r"[\w./=:,+-]+").fullmatch
_LINE_END = re.compile(rb"(?<!\\)(?<!\\\r)\n")  # A backslash before it would continue the line.
_MAX_PARSES = 4  # of one text. Each further one mends the ends of commands that the last one missed.
_ESCAPED_IN_WORD = re.compile(r"\\(.)")
# Variables and functions can make a short text stand for a huge one, as when `a=$a$a` is repeated. Reading stops
# once they have added this many characters, and as many again as the text has.
_MAX_EXPANSION = 200_000

# The rest are kinds of node in the grammar's syntax tree.
_OPERATORS = frozenset({"&&", "||", "|", "|&", ";", "&"})
_SEQUENCES = frozenset({"program", "list", "pipeline", "compound_statement", "ERROR"})
_BRANCHES = frozenset(
    {
        "if_statement",
        "elif_clause",
        "else_clause",
        "while_statement",
        "c_style_for_statement",
        "for_statement",
        "do_group",
        "case_statement",
        "case_item",
    }
)
_REDIRECTS = frozenset({"file_redirect", "herestring_redirect", "heredoc_redirect"})
_SUBSTITUTIONS = frozenset({"command_substitution", "process_substitution"})


class TooLargeError(Exception):
    """A shell text expands to far more than it holds."""


@cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


class _Flattener:
    """Walks a syntax tree and collects its commands.

    Each operator and redirect goes to the command that was read last. That also corrects the grammar, which binds
    the `>` of `a && b > file` to the whole list.
    """

    def __init__(self, source: bytes, heredocs: list[str]) -> None:
        self._source = source
        self.commands: list[Command] = []
        self._heredocs = heredocs
        self._variables: dict[str, list[str]] = {}
        self._functions: dict[str, Node] = {}
        self._scope: tuple[int, ...] = ()
        self._hidden = False
        self._expansion_left = _MAX_EXPANSION + len(source)
        self.missed_ends: set[int] = set()  # Where a command ends, although the grammar read on into the next line.

    def _count_expansion(self, characters: int) -> None:
        self._expansion_left -= characters
        if self._expansion_left < 0:
            raise TooLargeError

    def _text(self, node: Node) -> str:
        return self._source[node.start_byte : node.end_byte].decode(errors="replace")

    def visit(self, node: Node) -> None:
        kind = node.type
        if kind == "command":
            self._command(node)
        elif kind in _SEQUENCES:
            self.sequence(node)
        elif kind == "redirected_statement":
            self._walk([node])
        elif kind == "subshell":
            self._nested(node, subshell=True, hidden=False)
        elif kind in _BRANCHES or kind == "negated_command":
            if kind == "for_statement":
                self._bind_loop_variable(node)
            self._nested(node, subshell=False, hidden=True)
        elif kind == "function_definition":
            name = node.child_by_field_name("name")
            body = node.child_by_field_name("body")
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
        self._walk(node.children)

    def _walk(self, nodes: list[Node]) -> None:
        """Visit nodes in order. Lists and redirects nest once for every &&, which is too deep for recursion."""
        # A pair is a statement whose redirects wait for its body, with the number of commands before that body.
        pending: list[Node | tuple[Node, int]] = list(reversed(nodes))
        while pending:
            child = pending.pop()
            if isinstance(child, tuple):
                self._apply_redirects(*child)
                continue
            kind = child.type
            if kind == "command":
                self._command(child)
            elif kind in ("list", "pipeline"):
                pending.extend(child.children[::-1])
            elif kind == "redirected_statement":
                pending.append((child, len(self.commands)))
                pending.extend(child.children_by_field_name("body"))
            elif kind in _OPERATORS:
                if self.commands:
                    self.commands[-1].then = "|" if kind == "|&" else kind
            else:
                self.visit(child)

    def _nested(self, node: Node, subshell: bool, hidden: bool) -> None:
        outer_scope = self._scope
        outer_hidden = self._hidden
        if subshell:
            self._scope += (node.start_byte,)
        self._hidden |= hidden
        self.sequence(node)
        self._scope = outer_scope
        self._hidden = outer_hidden

    def _bind_loop_variable(self, loop: Node) -> None:
        if variable := loop.child_by_field_name("variable"):
            values = loop.children_by_field_name("value")
            self._variables[self._text(variable)] = [word for value in values for word in self._words(value)]

    def _assign(self, node: Node) -> None:
        name = node.child_by_field_name("name")
        value = node.child_by_field_name("value")
        if name and value:
            self._variables[self._text(name)] = self._words(value)

    def _note_missed_end(self, command: Node) -> None:
        """After `a | b | c`, the grammar may take the next lines for further arguments of `c`."""
        parts = [child for child in command.children if child.type != "comment"]
        for part, following in pairwise(parts):
            if _LINE_END.search(self._source, part.end_byte, following.start_byte):
                self.missed_ends.add(part.end_byte)
                return

    def _command(self, node: Node) -> None:
        text = self._text(node)
        if "\n" in text:
            self._note_missed_end(node)
        plain_words = _plain_words(text)
        if plain_words and plain_words[0] not in self._functions:
            self._add(plain_words)
            return
        words: list[str] = []
        redirects = []
        for child in node.named_children:
            kind = child.type
            if kind in ("word", "command_name"):
                text = self._text(child)
                if _PLAIN(text):  # Most words are plain, and this is much quicker than `_words`.
                    words.append(text)
                else:
                    words += self._words(child)
            elif kind in _REDIRECTS:
                redirects.append(child)
            elif kind == "subshell":  # As in `time (make)`.
                self.visit(child)
            elif kind not in ("variable_assignment", "comment"):
                words += self._words(child)
        if words and words[0] in self._functions:
            body = self._functions.pop(words[0])  # It is taken out meanwhile, in case it calls itself.
            self._count_expansion(body.end_byte - body.start_byte)
            self.visit(body)
            self._functions[words[0]] = body
            return
        command = self._add(words if words and words[0] else [":"])
        for redirect in redirects:
            self._redirect(redirect, command)

    def _apply_redirects(self, node: Node, before: int) -> None:
        command = self.commands[-1] if len(self.commands) > before else self._add([":"])
        for child in node.named_children:
            if child.type in _REDIRECTS:
                self._redirect(child, command)

    def _redirect(self, node: Node, command: Command) -> None:
        if node.type == "heredoc_redirect":  # `lift_heredocs` did not recognise this one.
            command.stdin_text = ""
            return
        before = node.prev_sibling if self._source.endswith(b"- ", 0, node.start_byte) else None
        if before and self._source[before.end_byte : node.start_byte].strip() == b"-":
            command.words.append("-")  # The grammar drops the dash of `python - 2>&1`.
        descriptor = STANDARD_OUTPUT
        operator = ""
        targets: list[str] = []
        for child in node.children:
            if child.type == "file_descriptor":
                descriptor = self._text(child)
            elif child.is_named:
                targets += self._words(child)
            else:
                operator = child.type
        if not targets:
            return
        command.words += targets[1:]  # In `grep > out x`, the grammar takes x for a second target.
        command.redirect(descriptor, operator, targets[0], self._heredocs)

    def _words(self, node: Node) -> list[str]:
        """Return a node's text as one word, or as one word for each value of a loop variable in it."""
        kind = node.type
        if kind == "word":
            return [unescape(self._text(node), _ESCAPED_IN_WORD)]
        if kind == "raw_string":
            return [self._text(node)[1:-1]]
        if kind == "ansi_c_string":
            return [decode_escapes(self._text(node)[2:-1])]
        if kind in ("simple_expansion", "expansion"):
            values = self._variables.get(self._text(node).strip("${}"), [])
            self._count_expansion(len(values) + sum(map(len, values)))
            return values or [self._text(node)]
        if kind in _SUBSTITUTIONS:
            self._nested(node, subshell=True, hidden=True)
            return ["$(...)"]
        if kind == "string":
            text = self._text(node)
            if "$" in text or "`" in text:
                return _joined(self._string_parts(node))
            return [unescape(text[1:].removesuffix('"'), ESCAPED_IN_STRING)]
        if kind in ("concatenation", "command_name"):
            return _joined(self._words(child) for child in node.children)
        return [self._text(node)]

    def _string_parts(self, node: Node) -> Iterator[list[str]]:
        """Yield the possible values of each piece of a double-quoted string: its plain text and its expansions."""
        raw = self._source[node.start_byte : node.end_byte]
        position = 1  # This skips the opening quote.
        for child in node.named_children:
            if child.type != "string_content":
                yield [unescape(raw[position : child.start_byte - node.start_byte].decode(), ESCAPED_IN_STRING)]
                yield self._words(child)
                position = child.end_byte - node.start_byte
        yield [unescape(raw[position:].decode().removesuffix('"'), ESCAPED_IN_STRING)]


def _joined(parts: Iterator[list[str]]) -> list[str]:
    """Join the pieces of a word. `[["src/"], ["a", "b"], [".py"]]` gives `["src/a.py", "src/b.py"]`."""
    choices = list(parts)
    longest = max(map(len, choices), default=1)
    words = []
    for index in range(longest):
        words.append("".join([choice[index % len(choice)] for choice in choices]))
    return words


def decode_escapes(text: str) -> str:
    """Turn `\\n` and its common kin into characters, as `$'...'`, printf and `echo -e` do."""
    return re.sub(r"""\\[nrt\\'"]""", lambda match: codecs.decode(match[0], "unicode_escape"), text)


def _plain_words(text: str) -> list[str] | None:
    """Return the words of a command that has no syntax to parse, or None for any other command."""
    if not _PLAIN_COMMAND(text):
        return None
    words = text.split()
    return None if "=" in words[0] else words


def parse_by_grammar(text: str, heredocs: list[str]) -> list[Command]:
    """Return the commands of a text from which `lift_heredocs` has taken these bodies."""
    source = text.encode()
    for _ in range(_MAX_PARSES):
        flattener = _Flattener(source, heredocs)
        flattener.sequence(_parser().parse(source).root_node)
        if not flattener.missed_ends:
            break
        cuts = [0, *sorted(flattener.missed_ends), len(source)]
        source = b";".join(source[start:end] for start, end in pairwise(cuts))
    return flattener.commands


def parse_shell(text: str) -> list[Command]:
    """Return the commands of a shell text in reading order, with those inside loops, branches and subshells."""
    if words := _plain_words(text):  # This shortcut serves a quarter of all commands.
        return [Command(words)]
    heredocs: list[str] = []
    if "<<" in text:
        text, heredocs = lift_heredocs(text)
    return parse_simple_commands(text, heredocs) or parse_by_grammar(text, heredocs)


def pipelines(commands: list[Command]) -> Iterator[list[Command]]:
    """Yield the groups of commands that are joined by `|`. A lone command is a group too."""
    start = 0
    for end, command in enumerate(commands, 1):
        if command.then != "|" or end == len(commands):
            yield commands[start:end]
            start = end
