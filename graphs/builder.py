"""The graph of a run: a node for each distinct action, and the visits to them in order."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Literal, NamedTuple

from data.actions.identity import identity
from data.phases import Phase, phases, scratch_files
from data.record import Action, Kind, Run, Status, Step
from graphs.hierarchy import Hierarchy
from graphs.thoughts import continues

# A leading `cd` is one that another command follows in the same step. It can be "shared" (one node for each folder),
# "apart" (one node for each command that it leads to, so that it is no hub in a drawing) or "folded" (no node).
LeadingCd = Literal["shared", "apart", "folded"]


@dataclass(slots=True)
class Visit:
    """One action of the run, and the node that stands for it."""

    node: int
    step: int
    action: Action
    phase: Phase
    after_cd: bool  # whether a leading `cd` came before it in its step
    is_leading_cd: bool


@dataclass(slots=True)
class Node:
    index: int
    label: str
    visits: list[Visit] = field(default_factory=list)

    @property
    def id(self) -> str:
        return f"{self.index}:{self.label}"

    @property
    def action(self) -> Action:
        return self.visits[0].action

    @property
    def steps(self) -> list[int]:
        """The steps that visit it, each once and in order."""
        return list(dict.fromkeys(visit.step for visit in self.visits))


class Move(NamedTuple):
    """The passage from one action to the next, which the export calls an `exec` edge."""

    source: int
    target: int
    step: int  # the target's
    first_in_step: bool
    continuation: bool  # whether the target's thought repeats or extends the source's


@dataclass
class Graph:
    run: Run
    nodes: list[Node] = field(default_factory=list)  # in the order of first visits
    visits: list[Visit] = field(default_factory=list)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        return Hierarchy((visit.node, visit.action) for visit in self.visits)

    def moves(self) -> Iterator[Move]:
        steps = self.run.steps
        for before, visit in pairwise(self.visits):
            is_first_in_step = before.step != visit.step
            is_continuation = is_first_in_step and continues(steps[before.step].thought, steps[visit.step].thought)
            yield Move(before.node, visit.node, visit.step, is_first_in_step, is_continuation)


def label_of(action: Action) -> str:
    """Return a node's name, such as `git: diff`. Subcommands that trajlab made up itself are left out."""
    is_named = action.subcommand and action.subcommand not in ("script", "inline", "writes")
    return f"{action.command}: {action.subcommand}" if is_named else action.command


def _actions(step: Step) -> list[Action]:
    """Return the step's actions. One that executed nothing gets a stand-in, so that it has its place in the graph."""
    return step.actions or [Action(Kind.THINK, "rejected" if step.rejected else "closed by scaffold")]


def _key(action: Action, step: Step, root: str, unique_think: bool) -> Hashable:
    """Return what two actions must have in common to share a node."""
    if action.kind is Kind.THINK:
        if unique_think:
            return action.command, (step.thought, step.command)
        return action.command, False
    if action.kind is Kind.EDIT and action.status is Status.FAILED:  # a failed edit is not its successful twin
        return identity(action, step, root), action.reason
    return identity(action, step, root)


def build_graph(run: Run, leading_cd: LeadingCd = "shared", unique_think: bool = False) -> Graph:
    """Return the run's graph. With `unique_think`, each distinct thought has a node of its own."""
    graph = Graph(run)
    nodes: dict[Hashable, Node] = {}
    phases_by_step = phases(run.steps, scratch_files(run.steps))
    for number, (step, step_phases) in enumerate(zip(run.steps, phases_by_step, strict=True)):
        actions = _actions(step)
        action_phases = step_phases or [Phase.GENERAL]
        after_cd = False
        for place, (action, phase) in enumerate(zip(actions, action_phases, strict=True)):
            is_leading_cd = action.command == "cd" and place + 1 < len(actions)
            if is_leading_cd and leading_cd == "folded":
                after_cd = True
                continue
            key = _key(action, step, run.root, unique_think)
            if is_leading_cd and leading_cd == "apart":
                next_key = _key(actions[place + 1], step, run.root, unique_think)
                key = (key, next_key)
            node = nodes.get(key)
            if node is None:
                node = Node(len(nodes), label_of(action))
                nodes[key] = node
            visit = Visit(node.index, number, action, phase, after_cd, is_leading_cd)
            node.visits.append(visit)
            graph.visits.append(visit)
            if is_leading_cd:
                after_cd = True
    graph.nodes = list(nodes.values())
    return graph
