"""Per-run results are kept between runs, and never change what a stage finds."""

import argparse
import math
import os
import shutil
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import msgpack
import numpy as np
import pytest

from data.record import Action, Kind
from data.store import INDEX, Store
from tests.helpers import trajlab, write, write_runs
from trajlab.kept import file_of
from trajlab.packing import Unpackable, from_bytes, to_bytes
from trajlab.stage import Stage


class Pair(NamedTuple):
    name: str
    steps: tuple


@dataclass(frozen=True)
class Halved:
    value: float
    parts: list = field(default_factory=list)

    def __post_init__(self):
        object.__setattr__(self, "value", self.value / 2)


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, -0.0, math.inf, math.nan, "1", b"1", "\ud83d", (), [], {}],
        {(1, "a"): {2: [(3,)]}, Kind.VIEW: frozenset({Kind.EDIT}), None: {("x", 1)}},
        Counter({"b": 2, "a": -1}),
        defaultdict(Counter, {"a": Counter("aa")}),
        Pair("a", (Pair("b", ()),)),
        Halved(4, [Halved(2)]),
        Action(Kind.VIEW, "cat a", lines=[(1, 2)]),
        [np.arange(6, dtype=np.int8).reshape(2, 3).T, np.zeros((0, 4)), np.float64(0.1), np.bool_(True)],
    ],
)
def test_a_value_comes_back_with_its_types(value):
    assert repr(from_bytes(to_bytes(value))) == repr(value)


def test_what_could_not_come_back_whole_is_refused():
    endless = []
    endless.append(endless)
    for value in (Path("a"), print, OrderedDict(), defaultdict(lambda: 1), np.array([{}]), 2**70, endless, object()):
        with pytest.raises(Unpackable):
            to_bytes([value])


def test_stored_bytes_can_call_nothing(tmp_path):
    for name in (b"os:mkdir", b"subprocess:Popen", b"not_imported:Thing"):
        with pytest.raises(Unpackable):
            from_bytes(msgpack.packb([msgpack.ExtType(1, name), str(tmp_path / "made")]))
    assert not os.listdir(tmp_path)


worked_on = []


def describe(run, *arguments):
    worked_on.append(run.instance_id)
    return Pair(run.agent_system, (len(run.steps), *map(str, arguments)))


def outcome(run, grading, value):
    worked_on.append(run.instance_id)
    return grading.resolved, value


def place_of(run):
    worked_on.append(run.instance_id)
    return Path(run.source)


@pytest.fixture
def study(tmp_path):
    """Loads the runs a, b and c, runs a stage that calls `use`, and returns its results and the runs it worked on."""
    write_runs(tmp_path / "runs", "abc")

    def study(use=lambda store, job: store.map(job, describe, label=""), code="code", reuse=True, name="agent"):
        trajlab(f"{name}={tmp_path / 'runs'}", "--out", tmp_path / "out", "--stages", "01")
        results = []
        stage = Stage(
            "60_study.py", lambda job: results.extend(use(Store(job.input(INDEX)), job)), {"01_load": [INDEX]}
        )
        (tmp_path / "out/60_study.txt").unlink(missing_ok=True)  # so that the stage itself is not up to date
        worked_on.clear()
        stage.perform(argparse.Namespace(out=tmp_path / "out", workers=1), [code], reuse)
        return results, "".join(worked_on)

    return study


def test_only_new_and_changed_runs_are_worked_on(study, tmp_path):
    first, worked = study()
    assert worked == "abc"
    assert study() == (first, "")
    write_runs(tmp_path / "runs", "bd", seed=1)
    write_runs(tmp_path / "runs", "c")  # the same content, written anew
    shutil.rmtree(tmp_path / "runs/a")
    results, worked = study()
    assert worked == "bd"
    assert study(reuse=False) == (results, "bcd")


def test_other_code_arguments_or_names_redo_every_run(study):
    study()
    assert study(code="edited")[1] == "abc"
    assert study(code="edited", name="renamed")[0][0].name == "renamed"
    for argument in (1, 1.0, True, (1,), [1]):
        results, worked = study(lambda store, job: store.map(job, describe, argument, label=""))  # noqa: B023
        assert (results[0].steps[1], worked) == (str(argument), "abc")


def test_a_new_outcome_or_value_redoes_only_its_run(study, tmp_path):
    values = {"a": 1, "b": 2}

    def graded(store, job):
        by_run = {run_id: values[run_id[0]] for run_id in store.listed if run_id[0] in values}
        return store.map_graded(job, outcome, "", values=by_run)

    write(tmp_path / "runs/report.json", {"resolved_ids": ["a"], "unresolved_ids": ["b", "c"]})
    study(graded)
    write(tmp_path / "runs/report.json", {"resolved_ids": ["a", "c"], "unresolved_ids": ["b"]})
    values["a"] = 5
    assert study(graded) == ([(True, 5), (False, 2), (True, None)], "ac")


def test_work_that_no_key_can_see_is_never_kept(study, tmp_path):
    uses = [
        lambda store, job: store.map(job, describe, tmp_path / "file", label=""),
        lambda store, job: store.map(job, describe, str(job.input(INDEX)), label=""),
        lambda store, job: store.map(job, lambda run: describe(run), label=""),
        lambda store, job: store.map(job, place_of, label=""),
    ]
    for use in uses:
        results, _ = study(use)
        assert study(use) == (results, "abc")


@pytest.mark.parametrize(
    "damage", [lambda kept: kept[:-3], lambda kept: kept[:-1] + b"\x7f", lambda kept: b"\xff" * 99]
)
def test_damaged_results_are_worked_out_again(study, tmp_path, damage):
    results, _ = study()
    file = file_of(tmp_path / "out", "60_study")
    file.write_bytes(damage(file.read_bytes()))
    again, worked = study()
    assert again == results and worked.endswith("c")
    assert study() == (results, "")
