"""Made-up tasks, and five made-up ways of working on them."""

import random
from collections.abc import Callable
from dataclasses import dataclass

REPOSITORIES = ("abacus", "ledger", "marina", "quills")  # names of one length, so that no call gives its task away
NOUNS = ("parser", "cursor", "router", "schema", "ticker", "buffer", "render", "worker")


@dataclass(frozen=True)
class Task:
    instance_id: str
    module: str
    hardness: float  # 0 to 1
    breadth: int  # how many files it takes to understand; the same in every attempt


@dataclass(frozen=True)
class Move:
    thought: str
    command: str
    output: str
    exit_code: int = 0
    edit: tuple[str, str, str] | None = None  # path, old, new
    by_editor: bool = False  # where the scaffold has an editor tool


@dataclass(frozen=True)
class Episode:
    task: Task
    moves: list[Move]
    resolved: bool
    more_patch: str = ""

    @property
    def statement(self) -> str:
        return f"In {self.task.module}, the limit is off by one. Please fix it."

    @property
    def patch(self) -> str:
        edits = [move.edit for move in self.moves if move.edit]
        if not edits:
            return ""
        path, old, new = edits[-1]
        return (
            f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n@@ -3 +3 @@\n-{old}\n+{new}\n{self.more_patch}"
        )


def make_tasks(number: int, chance: random.Random) -> list[Task]:
    tasks = []
    for index in range(number):
        repository = REPOSITORIES[index % len(REPOSITORIES)]
        hardness = (0.0, 1.0, 0.0, 0.5, 0.0, 1.0, 0.0)[index % 7]
        module = f"{repository}/{chance.choice(NOUNS)}.py"
        tasks.append(Task(f"demo__{repository}-{100 + index}", module, hardness, chance.randint(1, 3)))
    return tasks


def search(task: Task, chance: random.Random) -> Move:
    name = f"{chance.choice(NOUNS)}_{chance.randint(10, 99)}"
    return Move(f"Where is {name} used?", f"grep -rn {name} . | head", f"{task.module}:12:def {name}():\n")


def view(task: Task, chance: random.Random) -> Move:
    start = chance.randint(100, 900)
    text = "".join(f"value_{line} = {line}\n" for line in range(start, start + 5))
    return Move("Let me read that part.", f"sed -n '{start},{start + 4}p' {task.module}", text)


def edit(task: Task, chance: random.Random, by_editor: bool = False) -> Move:
    old, new = f"LIMIT = {chance.randint(10, 99)}", f"LIMIT = {chance.randint(100, 999)}"
    command = f"sed -i 's/{old}/{new}/' {task.module}"
    return Move("This should mend it.", command, "", edit=(task.module, old, new), by_editor=by_editor)


def test(passes: bool) -> Move:
    # The pipe hides the exit code, as it does in many real runs.
    summary = "5 passed in 0.21s" if passes else "1 failed, 4 passed in 0.24s"
    return Move("Now the tests.", "python -m pytest tests -q 2>&1 | tail -5", f"===== {summary} =====\n")


def steady(task: Task, chance: random.Random) -> tuple[list[Move], float]:
    """The same short routine every time. Each style returns its moves and its skill."""
    reading = [view(task, chance) for _ in range(task.breadth)]
    return [search(task, chance), *reading, test(False), edit(task, chance), test(True)], 0.5


def erratic(task: Task, chance: random.Random) -> tuple[list[Move], float]:
    """Another approach in every run: it may keep to the routine, wander, or edit again and again."""
    routine, skill = steady(task, chance)
    wandering = [chance.choice((search, view))(task, chance) for _ in range(chance.randint(8, 30))]
    tinkering = [edit(task, chance, by_editor=True) for _ in range(chance.randint(3, 6))]
    approaches = ((routine, skill), ([*wandering, *routine], -1.0), ([*routine[:-1], *tinkering, test(True)], -1.0))
    return chance.choices(approaches, weights=(2, 1, 1))[0]


def looping(task: Task, chance: random.Random) -> tuple[list[Move], float]:
    """In a third of its runs, reruns a failing test again and again: prong B."""
    moves, skill = steady(task, chance)
    if chance.random() < 1 / 3:
        return [*moves[:-1], *[test(False)] * chance.randint(9, 25)], -1.3
    return moves, skill


def drifting(task: Task, chance: random.Random) -> tuple[list[Move], float]:
    """Steady on easy tasks and erratic on the others."""
    return steady(task, chance) if task.hardness == 0 else erratic(task, chance)


def hasty(task: Task, chance: random.Random) -> tuple[list[Move], float]:
    """Never tests. In a quarter of its runs it only skims, and edits nothing: prong A."""
    if chance.random() < 0.25:
        return [maker(task, chance) for _ in range(chance.randint(5, 9)) for maker in (search, view)], -2.0
    return [search(task, chance), view(task, chance), *(edit(task, chance) for _ in range(task.breadth))], -1.0


Style = Callable[[Task, random.Random], tuple[list[Move], float]]


def attempt(style: Style, task: Task, chance: random.Random) -> Episode:
    moves, skill = style(task, chance)
    odds = 0.85 + skill * 0.5 - 1.1 * task.hardness
    return Episode(task, moves, chance.random() < odds)
