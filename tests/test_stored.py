"""Output folders of earlier releases open whole. Those in `stored/` are never regenerated."""

import json
import shutil

from data.store import Store
from tests.helpers import CHECKOUT, table, trajlab


def test_format_1_opens_and_feeds_every_later_stage(tmp_path):
    out = shutil.copytree(CHECKOUT / "tests/stored/format_1", tmp_path / "out")
    assert json.loads((out / "store/index.json").read_text())["format_version"] == 1
    store = Store.open(out)
    runs = list(store.runs())
    assert [(run.instance_id, len(run.steps), store.grading(run.run_id).resolved) for run in runs] == [
        ("a__b-1", 6, True),
        ("a__b-2", 6, False),
    ]
    assert all(run.messages and run.patch and "1 failed" in run.steps[2].result for run in runs)
    trajlab("--out", out, "--stages", "02-99")
    assert list(table(out, "graph_metrics")["phase_string"]) == ["L3 P V"] * 2
