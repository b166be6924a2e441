"""The viewer's server, and its page in a real browser."""

import http.client
import json
import re
import shutil
import socket

import pytest
from playwright.sync_api import expect

from tests.helpers import bash, chat, trajlab, write
from tests.viewer_server import HOSTILE, serving
from trajlab import manifest
from trajlab.files import file_digest
from trajlab.marks import Mark, marks_place, write_marks
from trajlab.runner import main

ODD_ID = 'it\'s "<b>odd</b>"'
START = [bash("cd /testbed && ls", "a.py", "First look."), bash("cat a.py", "x = 1", f"Read `{'code ' * 200}`.")]
FIX = [
    bash("pytest", "1 failed", "Test."),
    bash("sed -i s/1/2/ a.py", "", "Test."),
    bash("pytest", "1 passed", "Again."),
    *({"role": "assistant", "content": text} for text in ("One thought.", "Another.")),
]


def get(port, path, method="GET", **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request(method, path, headers=headers)
    response = connection.getresponse()
    return response.status, response.read().decode()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("viewer")
    long = chat("long", *(bash(f"cat f{number}.py", "y" * 150_000 if number == 0 else "pass") for number in range(200)))
    write(
        folder / "old/runs.jsonl",
        [chat("fix-1", *START, *FIX), chat(ODD_ID, bash(f"grep '{HOSTILE[:-1]}' a", HOSTILE, HOSTILE)), long],
    )
    write(folder / "old/report.json", {"resolved_ids": ["fix-1"], "unresolved_ids": ["long"]})
    write(folder / "new/runs.jsonl", [chat("fix-1", *START, bash("grep x a.py"))])
    write(folder / "secret.txt", b"secret")
    trajlab(folder / "old", folder / "new", "--out", folder / "results", "--stages", "01,30")
    return folder


@pytest.fixture(scope="module")
def port(folder):
    with serving(cwd=folder) as port:
        yield port


@pytest.fixture(scope="module")
def ids(port):
    return {(run["system"], run["task"]): run["id"] for run in json.loads(get(port, "/api/runs")[1])["runs"]}


@pytest.fixture
def visit(page, port, ids):
    def visit(task="fix-1", rest=""):
        page.goto(f"http://localhost:{port}/#run={ids['old', task]}{rest}")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        return page

    return visit


def test_it_serves_nothing_else_and_only_to_this_machines_names(port, ids):
    run = ids["old", "fix-1"]
    assert [get(port, "/", Host=host)[0] for host in (f"localhost:{port}", "other.test", "localhost.other.test")] == [
        200,
        400,
        400,
    ]
    for path in (
        "/static/../../secret.txt",
        "/static/..%2f..%2fsecret.txt",
        "/static/..",
        "/api/runs/x/graph",
        f"/api/runs/{run}/steps/99",
    ):
        assert get(port, path)[0] == 404
    assert (get(port, "/api/runs", "POST")[0], get(port, f"/api/runs/{run}/graph?columns=x")[0]) == (405, 400)


def test_it_binds_to_loopback_and_a_busy_port_is_one_line(capsys):
    from graphs.serve import listen

    with listen(0) as taken, pytest.raises(SystemExit, match="2"):
        assert taken.getsockname()[0] == socket.gethostbyname("localhost")
        main(["serve", "--port", str(taken.getsockname()[1])])
    assert re.fullmatch(r"error: cannot use port \d+ .*--port\n", capsys.readouterr().err)


def test_raw_logs_give_the_same_graph_and_nothing_is_written(folder, port, ids):
    write(folder / "assets/styles.css", b"mine")
    write(folder / "assets/other.css", b"not the page's")
    before, path = set(folder.rglob("*")), f"/api/runs/{ids['old', 'fix-1']}/graph"
    with serving(
        "--trajs", "old/runs.jsonl", "--eval_report", "old/report.json", "--assets_dir", "assets", cwd=folder
    ) as raw:
        assert json.loads(get(raw, path)[1])["nodes"] == json.loads(get(port, path)[1])["nodes"]
        assert [run["outcome"] for run in json.loads(get(raw, "/api/runs")[1])["runs"]] == [
            "resolved",
            "ungraded",
            "unresolved",
        ]
        assert (get(raw, "/static/styles.css"), get(raw, "/static/other.css")[0], get(raw, "/")[0]) == (
            (200, "mine"),
            404,
            200,
        )
        assert set(folder.rglob("*")) == before


def test_the_list_needs_no_runs_text(folder, tmp_path):
    trajlab(folder / "old", "--out", tmp_path / "out", "--stages", "01")
    for shard in (tmp_path / "out/store/shards").iterdir():
        shard.unlink()
    with serving("out", cwd=tmp_path) as port:
        runs = json.loads(get(port, "/api/runs")[1])["runs"]
        assert [run["steps"] for run in runs] == [7, 1, 200]
        assert "is missing or damaged: run" in get(port, f"/api/runs/{runs[0]['id']}/graph")[1]


def test_search_filters_and_opening(visit):
    page = visit()
    rows = page.locator(".run")
    expect(rows).to_have_count(4)
    page.fill("#search", "FIX")
    expect(rows.locator(".badge")).to_have_text(["ungraded", "resolved"])
    page.select_option("#system", "new")
    expect(rows).to_have_text([re.compile("3 steps")])
    page.fill("#search", "")
    page.select_option("#system", "")
    page.select_option("#outcome", "unresolved")
    rows.click()
    expect(page.locator(".node")).to_have_count(200)
    page.go_back()
    expect(page.locator(".pane .task")).to_have_text("fix-1")


def test_colours_edges_and_each_toggle(visit):
    page = visit()
    nodes, head = page.locator(".node"), page.locator('.exec[data-steps="1"] .head')
    expect(page.locator("#legend")).to_be_in_viewport()
    assert [page.locator(f".edge.{style}").count() for style in ("intra", "continuation", "hier", "exec")] == [
        1,
        1,
        1,
        5,
    ]
    assert "localization-validation" in nodes.nth(3).locator(".box").get_attribute("fill")
    small, points = head.bounding_box()["width"], head.get_attribute("points")
    page.uncheck("[name=quotes]")
    expect(head).not_to_have_attribute("points", points)
    assert head.bounding_box()["width"] > 1.5 * small
    page.check("[name=think]")
    expect(nodes).to_have_count(7)
    page.check("[name=cd]")
    expect(page.locator(".hat")).to_have_count(1)
    page.check("[name=observations]")
    expect(page.locator("rect.observation")).to_have_count(6)
    expect(nodes.nth(1)).to_contain_text("a.py")
    page.uncheck("[name=verbose]")
    expect(nodes).to_have_text(["ls", "cat", "pytest", "sed", "think", "think"])
    page.reload()
    expect(nodes).to_have_text(["ls", "cat", "pytest", "sed", "think", "think"])


def test_a_node_opens_its_visits_in_a_resizable_panel(visit):
    page = visit()
    page.locator(".node", has_text="pytest").click()
    expect(page.locator("pre")).to_have_text(["Test.", "pytest", "1 failed"])
    page.get_by_role("tab", name="step 4").click()
    expect(page.locator("pre")).to_have_text(["Again.", "pytest", "1 passed"])
    assert "step=4" in page.url
    page.hover("#grip")
    page.mouse.down()
    page.mouse.move(1000, 400)
    page.mouse.up()
    assert page.locator("#detail").bounding_box()["width"] == 600


def test_a_deep_link_and_the_keyboard(visit):
    page = visit(rest="&step=1")
    for key, title in (
        ("", "1 · cat"),
        ("Shift+ArrowRight", "3 · sed"),
        ("ArrowLeft", "2 · pytest"),
        ("End", "6 · think"),
    ):
        if key:
            page.keyboard.press(key)
        expect(page.locator("#detail-title")).to_have_text(f"Step {title}")
        expect(page.locator(".timeline .current")).to_have_text(title[0])
    page.keyboard.press("Escape")
    expect(page.locator("#detail")).to_be_hidden()
    page.goto(page.url.replace("step=none", "step=70"))
    expect(page.locator("#error")).to_contain_text("no step 70")


def test_a_long_run_opens_readable_and_pans_and_zooms(visit):
    page = visit("long", "&step=150")
    node = page.locator(".node.current")
    expect(node).to_be_in_viewport()
    before = node.bounding_box()
    assert before["width"] > 170
    page.mouse.move(before["x"] + 20, before["y"] + 20)
    page.mouse.down()
    page.mouse.move(before["x"] + 20, before["y"] - 80)
    page.mouse.up()
    assert node.bounding_box()["y"] == pytest.approx(before["y"] - 100, abs=2)
    page.keyboard.press("+")
    assert node.bounding_box()["width"] == pytest.approx(1.25 * before["width"], rel=0.01)
    page.check("[name=observations]")
    expect(page.locator("rect.observation").first).to_be_attached()
    assert node.bounding_box()["width"] == pytest.approx(1.25 * before["width"], rel=0.01)  # A toggle keeps the zoom.
    page.keyboard.press("Home")
    expect(page.locator("pre.observation")).to_contain_text("50,000 characters left out")
    page.keyboard.press("PageDown")
    assert page.locator("#detail-body").evaluate("panel => panel.scrollTop") > 500
    assert (
        len(page.request.get(page.get_by_text("The whole observation").evaluate("link => link.href")).text()) == 150_000
    )


def test_two_runs_side_by_side(visit, ids):
    page = visit()
    page.select_option(".versus", ids["new", "fix-1"])
    expect(page.locator("#parting")).to_contain_text("Only the left patches a.py. They begin with the same 2 actions")
    expect(page.locator(".node.parts")).to_have_text([re.compile("sed")])
    page.get_by_text("left step 3").click()
    expect(page.locator("pre.action")).to_have_text("sed -i s/1/2/ a.py")


def test_a_redundant_step_is_marked_with_its_evidence(visit):
    page = visit("long", "&step=1")
    expect(page.locator(".node.current .redundant")).to_have_count(1)
    expect(page.locator(".timeline .current.redundant")).to_have_count(1)
    expect(page.locator(".flag")).to_contain_text("Redundant: exploratory (offline")
    expect(page.locator(".flag .stage")).to_have_text("30_judge")
    expect(page.locator(".mark")).to_have_count(0)  # the flag is a mark too, and is shown once
    page.locator(".flag button").click()
    expect(page.locator("#detail-title")).to_contain_text("Step 199")
    expect(page.locator(".flag")).to_have_count(0)


def test_hostile_text_is_text(visit):
    page = visit(ODD_ID, "&step=0")
    shown = HOSTILE.replace("\x1b", "\\x1b").replace("\x00", "\\x00")
    expect(page.locator("pre")).to_have_text([shown, f"grep '{shown[:-4]}' a", shown])
    expect(page.locator(".pane .task")).to_have_text(ODD_ID)
    expect(page.locator(".node")).to_contain_text("<!-- <script>")
    assert (page.locator("script").count(), page.locator("img, b").count()) == (1, 0)


def leave_marks(out, stage, marks, inputs=None):
    """Writes what a user's detector would leave in the output folder."""
    write_marks(out, stage, marks)
    outputs = {marks_place(stage): file_digest(out / marks_place(stage))}
    manifest.save(out, manifest.Manifest(stage, {}, inputs=inputs or {}, outputs=outputs))


@pytest.fixture
def copy(folder, tmp_path):
    """A copy of the output folder, which a test may change, and the port of its viewer."""
    out = shutil.copytree(folder / "results", tmp_path / "results")
    with serving(cwd=tmp_path) as port:
        yield out, port


def test_a_new_detectors_marks_come_first_and_lead_to_their_steps(page, copy, ids):
    out, port = copy
    run = ids["old", "long"]
    assert "60_mine" not in get(port, "/api/marks")[1]  # so the viewer must notice a stage that runs later
    marks = [Mark(run, step, "slow", f"Slow at {step}.") for step in range(100, 110)]
    leave_marks(
        out, "60_mine", [*marks, Mark(run, None, "verdict", "All of it."), Mark(run, 1, "exploratory", "Mine.")]
    )
    page.goto(f"http://localhost:{port}/#run={run}&step=1")
    expect(page.locator(".marks .rows > .stage")).to_have_text(["60_mine", "30_judge"])
    expect(page.locator(".mark .text")).to_have_text(["Mine."])  # its kind is a flag's, but it is another stage's
    expect(page.locator(".flag")).to_have_count(1)
    expect(page.locator(".marks .kind", has_text="verdict")).to_contain_text("(whole run) All of it.")
    slow = page.locator(".marks .kind", has_text="slow")
    slow.get_by_text("+6").click()
    slow.get_by_text("108").click()
    expect(page.locator(".mark > *")).to_have_text(["60_mine", "slow", "Slow at 108."])
    signs = page.locator(".lane").first.locator(".sign")
    expect(signs).to_have_count(11)
    assert signs.nth(8).bounding_box()["x"] == pytest.approx(page.locator("span.current").bounding_box()["x"], abs=1)
    signs.first.click()
    expect(page.locator(".mark .text")).to_have_text("Slow at 100.")
    page.click(".marks summary")
    expect(slow).to_be_hidden()
    expect(page.locator(".marks summary .stage").first).to_be_visible()


def test_the_list_finds_the_runs_with_a_kind_of_mark(page, copy, ids):
    out, port = copy
    leave_marks(out, "60_mine", [Mark(ids["new", "fix-1"], step, "slow", "") for step in (0, 1)])
    page.goto(f"http://localhost:{port}/")
    page.select_option("#mark-filter", label="slow (1 run)")
    expect(page.locator(".run")).to_have_text([re.compile("fix-1new")])
    page.select_option("#mark-filter", "")
    expect(page.locator(".run")).to_have_count(4)


def test_odd_and_stale_marks_are_said_so_and_stay_text(page, copy, ids):
    out, port = copy
    run = ids["old", "fix-1"]
    odd = [Mark(run, step, ODD_ID, HOSTILE) for step in (0, None, 7, 8)]
    leave_marks(out, "60_mine", [*odd, Mark("no-such-run", 0, "lost", "")])
    leave_marks(out, "61_stale", [Mark(run, 0, "outdated", "")], inputs={"01_load": {"files/runs.csv": "earlier"}})
    page.goto(f"http://localhost:{port}/#run={run}&step=0")
    expect(page.locator(".mark strong")).to_have_text([ODD_ID])
    expect(page.locator(".mark .text")).to_have_text(HOSTILE.replace("\x1b", "\\x1b").replace("\x00", "\\x00"))
    expect(page.locator(".marks .note", has_text="which this run does not have")).to_have_count(2)
    expect(page.locator(".lane").first.locator(".sign")).to_have_count(1)
    expect(page.locator("#mark-problems p")).to_contain_text(["61_stale.csv is out of date", "1 mark on runs that"])
    expect(page.locator("#error")).to_be_hidden()
    assert (page.locator("script").count(), page.locator("img, b").count()) == (1, 0)


def test_a_folder_without_marks_still_shows_its_redundancy_flags(page, copy, ids):
    out, port = copy
    shutil.rmtree(out / "marks")
    judged = manifest.load(out, "30_judge")
    del judged.outputs[marks_place("30_judge")]
    manifest.save(out, judged)
    page.goto(f"http://localhost:{port}/#run={ids['old', 'long']}&step=1")
    expect(page.locator(".flag")).to_contain_text("Redundant: exploratory")
    expect(page.locator(".timeline .current.redundant")).to_have_count(1)
    expect(page.locator(".marks:visible, #mark-filter:visible, #mark-problems")).to_have_count(0)
