"""Resolve the paths that agents write to one spelling, and tell from a name what kind of file it is."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

# This is where most benchmarks put the repository.
_USUAL_ROOT = "/testbed"
_LIKELY_ROOT = re.compile(
    r"""
    (?<![\w./-])                           # not in the middle of a path
    ( /testbed | /app | /repo
    | (?:/workspace)?/[\w.-]+__[\w.-]+     # /workspace/django__django
    )
    (?![\w.-])                             # not in the middle of a name
    """,
    re.VERBOSE,
)
# Captures the folder in `cd /home/project && ls`, unless it is a system folder.
_ENTERED = re.compile(r"\bcd (/(?!tmp|usr|etc|var|opt)[\w./-]*\w)/? *&&")
# The root is looked for in this many characters of each call, since the rest is often a file's text.
_CALL_OPENING = 300
_WORD_BREAK = re.compile(r"[_.-]")
_TEST_FOLDERS = frozenset({"test", "tests", "testing", "__tests__", "spec", "specs", "e2e"})
_TEST_WORDS = frozenset({"test", "tests", "runtests", "conftest", "testcase"})
# Matches `repro`, `reproduce2` and `reproduction`.
_REPRODUCTION = re.compile(r"repro(?:duc(?:e|er|ers|tion))?\d*")
# Matches `debug_parser.py` and `verify_fix.sh`.
_THROWAWAY = re.compile(r"(?:debug|check|verify|validate|inspect)_\w+\.\w+")
# Matches `a.spec.ts` and `ParserTest.java`.
_SUFFIXED_TEST = re.compile(r".*(?:\.spec\.\w+|[a-z0-9]Tests?\.(?:java|kt|scala|cs))")
_SOURCE = re.compile(r".*\.(?:pyi?|pyx|[cm]?[jt]sx?|java|kt|scala|go|rs|[ch](?:pp)?|cc|cs|rb|php|swift|sh)")
_LITTER = re.compile(
    r"""
      (?:^|/) (?:__pycache__|\.\w*_?cache|_?build|dist|node_modules) (?:/|$)  # docs/_build/a.html, .pytest_cache
    | \.(?:pyc|bak|orig|backup|rej|log)\d*$                                   # a.py.bak2
    """,
    re.VERBOSE,
)
_DRIVE = re.compile(r"([A-Za-z]):[\\/]")
_BACKSLASH_PATH = re.compile(
    r"""
    [\w.~-]++ \\                # the first folder, as in `src\a.py` and `.\tests`
    (?: [\w .*-]++ \\? )*+      # further folders and the name, which may hold wildcards
    """,
    re.VERBOSE,
)


def with_slashes(path: str) -> str:
    """Return a Windows path as Git Bash spells it: `C:\\repo\\a.py` is `/c/repo/a.py`. Other words stay as they are."""
    if drive := _DRIVE.match(path):
        return f"/{drive[1].lower()}/" + path[drive.end() :].replace("\\", "/").lstrip("/")
    if "\\" in path and _BACKSLASH_PATH.fullmatch(path):
        return path.replace("\\", "/")
    return path


def is_literal(word: str) -> bool:
    """Return whether a word can be a path as it stands, which a variable or a placeholder cannot."""
    return bool(word) and word != "-" and "$" not in word and "{}" not in word and "\n" not in word


@lru_cache(maxsize=8192)
def resolve(path: str, cwd: str, root: str) -> str:
    """Return a path relative to the repository ("." is its top) if it lies inside, and else absolute.

    `cwd` is a path of the same kind, and `root` is the repository's absolute folder.
    """
    root = with_slashes(root) or _USUAL_ROOT
    path = with_slashes(path)
    if path.startswith("~"):
        return path
    full = posixpath.normpath(posixpath.join(root, cwd, path))
    for top in (root.rstrip("/"), _USUAL_ROOT):  # OpenHands works on a copy of /testbed, and agents use both.
        if full == top or full.startswith(top + "/"):
            return full[len(top) + 1 :] or "."
    return full


def guess_root(calls: Iterable[str]) -> str:
    """Return the likely repository folder that the calls name most often, for a log that does not state it."""
    text = "\n".join(call[:_CALL_OPENING] for call in calls)
    named: Counter[str] = Counter(_LIKELY_ROOT.findall(text)) or Counter(_ENTERED.findall(text))
    if named:
        return named.most_common(1)[0][0]
    return "/workspace" if "/workspace/" in text else ""


def _words(name: str) -> list[str]:
    return _WORD_BREAK.split(name.lower())


@lru_cache(maxsize=8192)
def is_test_like(path: str) -> bool:
    """Return whether a path is named as a test or as a script that reproduces a bug.

    Only whole words count, so `latest_news.py` is not. `debug_x.py` counts only at the top of the repository.
    """
    *folders, name = path.split("/")
    if path.startswith("/"):  # The top folder, and a repository's name such as `pytest-dev__pytest`, do not count.
        folders = [folder for folder in folders[2:] if "__" not in folder.strip("_")]
    for folder in folders:
        first = _words(folder)[0]
        if folder in _TEST_FOLDERS or first == "test" or _REPRODUCTION.fullmatch(first):
            return True
    if any(word.rstrip("0123456789") in _TEST_WORDS or _REPRODUCTION.fullmatch(word) for word in _words(name)):
        return True
    if _SUFFIXED_TEST.fullmatch(name):
        return True
    return not folders and bool(_THROWAWAY.fullmatch(name))


def is_source(path: str) -> bool:
    return bool(_SOURCE.fullmatch(path))


@lru_cache(maxsize=8192)
def is_litter(path: str) -> bool:
    """Return whether a path is a cache, build output, a log or a backup."""
    return bool(_LITTER.search(path))


def is_temporary(path: str) -> bool:
    return path.startswith(("/tmp/", "/var/tmp/"))
