"""Find the files that a piece of Python writes, from its syntax tree. Nothing is executed."""

import ast
import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache

from trajlab.text import holds_any

# Most scripts write nothing. Looking for these words, and then for this pattern, spares them the parse.
_WRITING_WORDS = ("open(", ".write_", "inplace", "shutil.")
_MAY_WRITE = re.compile(
    r"""
      open\(.*['"] (?:[wax][bt+]*|r[bt]?\+b?) ['"]  # open(path, "w") or open(path, "r+")
    | \.write_(?:text|bytes)\(
    | inplace\s*=                                   # fileinput.input(path, inplace=True)
    | shutil\.(?:copy|move)
    """,
    re.VERBOSE,
)
# The search for calls descends only into these kinds of node, through these fields.
_NESTING = (ast.stmt, ast.Call, ast.Attribute, ast.withitem, ast.ExceptHandler)
_NESTING_FIELDS = frozenset(
    {"body", "orelse", "finalbody", "handlers", "items", "context_expr", "value", "iter", "func", "args"}
)
# These limits keep a script with many assignments, or with circular ones, from taking long.
_MAX_DEPTH = 6
_MAX_ASSIGNMENTS = 8
_MAX_VALUES = 50
UNKNOWN_PATH = ""


def _name(call: ast.Call) -> str:
    return getattr(call.func, "id", None) or getattr(call.func, "attr", "")


def _argument(call: ast.Call, position: int, keyword: str) -> ast.expr | None:
    if len(call.args) > position:
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg == keyword), None)


def _use_of_mode(mode: ast.expr | None) -> str:
    """Return "r", "w" or "rw" for the mode of `open`. A mode that is missing or computed counts as reading."""
    letters = str(mode.value) if isinstance(mode, ast.Constant) else "r"
    if "+" in letters:
        return "rw"
    return "w" if re.fullmatch("[wax][bt]?", letters) else "r"


def _file_use(call: ast.Call) -> tuple[ast.expr | None, str]:
    """Return the path expression of a call that touches a file, and its use: "r", "w" or "rw"."""
    name = _name(call)
    receiver = call.func.value if isinstance(call.func, ast.Attribute) else None
    if name in ("write_text", "write_bytes"):
        return receiver, "w"
    if name in ("read_text", "read_bytes"):
        return receiver, "r"
    if name == "open":
        is_path_method = receiver is not None and getattr(receiver, "id", "") not in ("io", "codecs", "builtins")
        if is_path_method:
            return receiver, _use_of_mode(_argument(call, 0, "mode"))
        return _argument(call, 0, "file"), _use_of_mode(_argument(call, 1, "mode"))
    if name in ("input", "FileInput") and any(given.arg == "inplace" for given in call.keywords):
        return _argument(call, 0, "files"), "rw"
    if getattr(receiver, "id", "") == "shutil" and name in ("copy", "copy2", "copyfile", "move"):
        return _argument(call, 1, "dst"), "w"
    return None, ""


class _Values:
    """Finds the strings that an expression may stand for, from the script's assignments, loops and calls."""

    def __init__(self, nodes: list[ast.AST], argv: Sequence[str]) -> None:
        self._argv = argv
        # A name such as `path = join(path, x)` leads back to itself, so its values are worked out once for each depth.
        self._values_of_name: dict[tuple[str, int], list[str]] = {}
        self._bound: dict[str, list[ast.expr]] = defaultdict(list)
        functions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
        for node in nodes:
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                self._bound[node.targets[0].id].append(node.value)
            elif isinstance(node, ast.For) and isinstance(node.target, ast.Name):
                self._bound[node.target.id].append(node.iter)
            elif isinstance(node, ast.Call) and _name(node) in functions:
                parameters = functions[_name(node)].args.args
                for parameter, value in zip(parameters, node.args, strict=False):
                    self._bound[parameter.arg].append(value)

    def of(self, node: ast.expr, depth: int = 0) -> list[str]:
        if depth > _MAX_DEPTH:
            return []
        match node:
            case ast.Constant(value=str(text)):
                return [text]
            case ast.Name(id=name):
                return self._named(name, depth)
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return self._any(items, depth)
            case ast.Subscript(value=ast.Attribute(attr="argv"), slice=ast.Constant(value=int(index))):
                return list(self._argv[index : index + 1])
            case ast.FormattedValue(value=inner):
                return self.of(inner, depth + 1)
            case ast.JoinedStr(values=parts):
                return self._joined(parts, "", depth)
            case ast.BinOp(op=ast.Add() | ast.Div() as operator, left=left, right=right):
                return self._joined([left, right], "/" if isinstance(operator, ast.Div) else "", depth)
            case ast.Call(args=parts) if parts and _name(node) in ("Path", "join", "abspath", "str"):
                return self._joined(parts, "/", depth)
        return []

    def _named(self, name: str, depth: int) -> list[str]:
        if (name, depth) not in self._values_of_name:
            self._values_of_name[name, depth] = self._any(self._bound.get(name, [])[:_MAX_ASSIGNMENTS], depth)
        return self._values_of_name[name, depth]

    def _any(self, nodes: Sequence[ast.expr], depth: int) -> list[str]:
        return [value for node in nodes for value in self.of(node, depth + 1)][:_MAX_VALUES]

    def _joined(self, parts: Sequence[ast.expr], separator: str, depth: int) -> list[str]:
        """Return every string that joining one value of each part can give."""
        joined = [""]
        for part in parts:
            values = self.of(part, depth + 1)
            pairs = [(head, tail) for head in joined for tail in values][:_MAX_VALUES]
            joined = [posixpath.join(*pair) if separator else "".join(pair) for pair in pairs]
        return joined


@cache
def _nesting_fields(fields: tuple[str, ...]) -> list[str]:
    return [name for name in fields if name in _NESTING_FIELDS]


def _statements_and_calls(tree: ast.Module) -> list[ast.AST]:
    """Return the statements and the calls in them. `ast.walk` would visit ten times as many nodes."""
    nodes: list[ast.AST] = list(tree.body)
    for node in nodes:  # The list grows as the loop runs, so nested nodes get their turn.
        for name in _nesting_fields(node._fields):
            child = getattr(node, name)
            for part in child if isinstance(child, list) else [child]:
                if isinstance(part, _NESTING):
                    nodes.append(part)
    return nodes


@lru_cache(maxsize=256)
def written_paths(code: str, argv: tuple[str, ...] = ()) -> list[str]:
    """Return the paths that some code writes when it is run with the command line `argv`.

    UNKNOWN_PATH stands for a computed path that is both read and written, as in a script that patches a file.
    A computed path that is only written is left out, because in real runs those are temporary files.
    """
    if not holds_any(code, _WRITING_WORDS) or not _MAY_WRITE.search(code):
        return []
    try:
        with warnings.catch_warnings(action="ignore"):  # Python would warn of the agent's invalid escapes.
            nodes = _statements_and_calls(ast.parse(code))
    except (SyntaxError, ValueError, MemoryError):  # Python would refuse it too, so it writes nothing.
        return []
    values = _Values(nodes, argv)
    paths: list[str] = []
    uses_of_computed: dict[str, str] = defaultdict(str)
    for node in nodes:
        if not isinstance(node, ast.Call):
            continue
        target, use = _file_use(node)
        if target is None:
            continue
        possible_paths = values.of(target)
        if not possible_paths:
            uses_of_computed[ast.dump(target)] += use
        elif "w" in use:
            paths += possible_paths
    if "tempfile" not in code and any("r" in uses and "w" in uses for uses in uses_of_computed.values()):
        paths.append(UNKNOWN_PATH)
    return sorted(set(paths))
