"""Paths as agents write them, resolved to one spelling, and what their names say about them."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

# Where benchmarks put the repository, for logs that do not say.
_USUAL_ROOT = "/testbed"
_LIKELY_ROOT = re.compile(r"(?<![\w./-])(/testbed|/app|/repo|(?:/workspace)?/[\w.-]+__[\w.-]+)(?![\w.-])")
_ENTERED = re.compile(r"\bcd (/(?!tmp|usr|etc|var|opt)[\w./-]*\w)/? *&&")
_TEST_FOLDERS = frozenset({"test", "tests", "testing", "__tests__", "spec", "specs", "e2e"})
_TEST_WORDS = frozenset({"test", "tests", "runtests", "conftest", "testcase"})
_REPRODUCTION = re.compile(r"repro(?:duc(?:e|er|ers|tion))?\d*")
_THROWAWAY = re.compile(r"(?:debug|check|verify|validate|inspect)_\w+\.\w+")
_SUFFIXED_TEST = re.compile(r".*(?:\.spec\.\w+|[a-z0-9]Tests?\.(?:java|kt|scala|cs))")
_SOURCE = re.compile(r".*\.(?:pyi?|pyx|[cm]?[jt]sx?|java|kt|scala|go|rs|[ch](?:pp)?|cc|cs|rb|php|swift|sh)")
_LITTER = re.compile(
    r"(?:^|/)(?:__pycache__|\.\w*_?cache|_?build|dist|node_modules)(?:/|$)|\.(?:pyc|bak|orig|backup|rej|log)\d*$"
)


def is_literal(word: str) -> bool:
    return bool(word) and word != "-" and "$" not in word and "{}" not in word and "\n" not in word


@lru_cache(maxsize=8192)
def resolve(path: str, cwd: str, root: str) -> str:
    """Relative to the repository if inside it ("." is its top), else absolute. `cwd` is such a path too."""
    root = root or _USUAL_ROOT
    if path.startswith("~"):
        return path
    full = posixpath.normpath(posixpath.join(root, cwd, path))
    for top in (root.rstrip("/"), _USUAL_ROOT):  # OpenHands works on a copy of /testbed, and agents use both
        if full == top or full.startswith(top + "/"):
            return full[len(top) + 1 :] or "."
    return full


def guess_root(calls: Iterable[str]) -> str:
    """For a log that does not say: the likely repository folder that its calls name most often."""
    text = "\n".join(call[:300] for call in calls)
    named = Counter(_LIKELY_ROOT.findall(text)) or Counter(_ENTERED.findall(text))
    return named.most_common(1)[0][0] if named else "/workspace" if "/workspace/" in text else ""


def _words(name: str) -> list[str]:
    return re.split(r"[_.-]", name.lower())


@lru_cache(maxsize=8192)
def is_test_like(path: str) -> bool:
    """Tests and reproduction scripts. Whole words count, so `latest_news.py` and `views/debug.py` are not."""
    *folders, name = path.split("/")
    if path.startswith("/"):  # outside the repository, whose own name must not count
        folders = [folder for folder in folders[2:] if "__" not in folder.strip("_")]
    for folder in folders:
        first = _words(folder)[0]
        if folder in _TEST_FOLDERS or first == "test" or _REPRODUCTION.fullmatch(first):
            return True
    if any(word.rstrip("0123456789") in _TEST_WORDS or _REPRODUCTION.fullmatch(word) for word in _words(name)):
        return True
    return bool(_SUFFIXED_TEST.fullmatch(name) or (not folders and _THROWAWAY.fullmatch(name)))


def is_source(path: str) -> bool:
    return bool(_SOURCE.fullmatch(path))


def is_litter(path: str) -> bool:
    """Caches, build output, logs and backups."""
    return bool(_LITTER.search(path))


def is_temporary(path: str) -> bool:
    return path.startswith(("/tmp/", "/var/tmp/"))
