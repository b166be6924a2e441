"""The shortcut for simple shell commands must read them as the grammar does."""

import random

import pytest

from data.actions.heredocs import lift_heredocs
from data.actions.shell import parse_by_grammar
from data.actions.simple_commands import Command, parse_simple_commands

PROGRAMS = ["cat", "./run.sh", "python3.11", "time", "export", "done"]
WORDS = [
    "a.py",
    "-n",
    "-",
    "--",
    "--x=y",
    "==",
    "3",
    "1,5p",
    "*.py",
    "'a b'",
    '""',
    '"a\\"b"',
    '"\\$x\\n"',
    "a'b'\"c\"",
]
REDIRECTS = ["2>&1", "> out", ">>log", "2>/dev/null", "< in.txt"]
OPERATORS = [" | ", " | ", " && ", " || ", "; ", "\n", " \n\n "]


def random_command(chance):
    words = chance.choices(WORDS, k=chance.randint(0, 3))
    redirects = chance.choices(REDIRECTS, k=chance.choice([0, 0, 1, 2]))
    return " ".join([*chance.choices(PROGRAMS, weights=[9, 9, 9, 3, 1, 1]), *words, *redirects])


def test_the_shortcut_agrees_with_the_grammar():
    chance = random.Random(0)
    served = 0
    for _ in range(3000):
        text = random_command(chance)
        for _ in range(chance.randint(0, 5)):
            text += chance.choice(OPERATORS) + random_command(chance)
        if commands := parse_simple_commands(text, []):
            served += 1
            assert commands == parse_by_grammar(text, []), text
    assert served > 1000


def test_the_shortcut_reads_quotes_redirects_and_heredocs():
    text, heredocs = lift_heredocs('cat <<\'E\' >> a.py\nx = 1\nE\ngrep -n "a \\"b" a.py 2>&1 | head -5')
    assert parse_simple_commands(text, heredocs) == [
        Command(["cat"], writes=["a.py"], appends=True, stdin_text="x = 1\n"),
        Command(["grep", "-n", 'a "b', "a.py"], then="|"),
        Command(["head", "-5"]),
    ]


@pytest.mark.parametrize(
    "text", ['echo "$HOME"', "echo `pwd`", "A=1 make", "(cd a; ls)", "ls &", "ls # all", "echo 'open", "ls &&", "a\\ b"]
)
def test_other_syntax_is_left_to_the_grammar(text):
    assert parse_simple_commands(text, []) is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cat $x | b | c\ncd x && pytest > f", ["cat $x", "b", "c", "cd x", "pytest"]),
        ("a | b | c # note\n\nd 2>/dev/null\ne | f | g\nh && i", list("abcdefghi")),
        ("a | b | c \\\n x 'y\nz'\nd > f", ["a", "b", "c x y\nz", "d"]),
        ("python - 2>&1 | tar xf - 2>/dev/null", ["python -", "tar xf -"]),
    ],
)
def test_the_grammar_loses_no_line_after_a_long_pipeline_and_no_dash(text, expected):
    assert [" ".join(command.words) for command in parse_by_grammar(text, [])] == expected
