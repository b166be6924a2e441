"""An open viewer, while runs are loaded again and again."""

import json

import pytest
from playwright.sync_api import expect

from graphs.viewer.library import of_folder
from tests.growing_logs import reading, save, watching
from tests.helpers import trajlab, write
from tests.test_viewer import get
from tests.viewer_server import serving

expect.set_options(timeout=15_000)


@pytest.fixture
def runs(tmp_path):
    save(tmp_path / "runs", "going", reading(8))
    return tmp_path / "runs"


def load(runs, stages="01"):
    trajlab(runs, "--out", runs.parent / "results", "--stages", stages, "--set=01:in_progress")


def test_the_page_follows_a_run_to_its_end_and_keeps_the_readers_place(page, runs):
    load(runs)
    with serving(cwd=runs.parent) as port:
        page.goto(f"http://localhost:{port}/#view=transcript")
        badge = page.locator(".pane .badge").first
        expect(badge).to_have_text("in progress")
        step = page.locator('.turn[data-step="4"]')
        step.evaluate("turn => turn.scrollIntoView()")
        top = step.bounding_box()["y"]

        save(runs, "going", reading(10))
        save(runs, "another", reading(1), "Submitted")
        load(runs)
        expect(page.locator("#count")).to_have_text("2 runs, 1 in progress")
        expect(page.locator('.turn[data-step="9"]')).to_be_attached()
        assert step.bounding_box()["y"] == top

        save(runs, "going", reading(11), "Submitted")
        write(runs / "report.json", {"resolved": ["going"]})
        load(runs)
        expect(badge).to_have_text("resolved")
        expect(page.locator(".turns")).to_contain_text("The log ends here.")
        assert step.bounding_box()["y"] == top
        assert "-live-" not in page.url
        expect(page.locator('.run[aria-current="true"] .task')).to_have_text("going")
        expect(page.locator("#error")).to_be_hidden()


def test_the_list_keeps_its_rows_in_view_when_runs_arrive_above_them(page, runs):
    for number in range(40):
        save(runs, f"task-{number}", reading(1), "Submitted")
    load(runs)
    with serving(cwd=runs.parent) as port:
        page.goto(f"http://localhost:{port}/")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        row = page.locator(".run", has_text="task-15")
        row.evaluate("row => row.scrollIntoView()")
        top = row.bounding_box()["y"]
        save(runs, "another", reading(1), "Submitted")
        load(runs)
        expect(page.locator("#count")).to_contain_text("42 runs")
        assert row.bounding_box()["y"] == pytest.approx(top, abs=1)


def test_the_last_rounds_causes_stay_until_the_next_round_has_its_own(runs):
    def causes():
        return len(json.loads(get(port, "/api/marks")[1])["causes"])

    def fail(name):
        save(runs, name, reading(1), "LimitsExceeded")
        write(runs / "report.json", {"resolved_ids": [], "unresolved_ids": ["a", "b"]})

    fail("a")
    load(runs, "01,55,90")
    with serving(cwd=runs.parent) as port:
        assert causes() == 1
        fail("b")
        load(runs)
        assert causes() == 1
        load(runs, "01,55,90")
        assert causes() == 2


def test_a_run_can_be_labelled_only_once_it_has_finished(page, runs):
    load(runs)
    with serving("--label", cwd=runs.parent) as port:
        page.goto(f"http://localhost:{port}/")
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")
        page.keyboard.press("1")
        expect(page.locator("#labelling .failure")).to_contain_text("in progress")
        save(runs, "going", reading(9), "Submitted")
        load(runs)
        expect(page.locator(".pane .badge").first).to_have_text("ungraded")
        page.keyboard.press("1")
        expect(page.locator("#labelling .status")).to_contain_text("Saved")


@pytest.mark.parametrize("options", [(), ("--label",)])
def test_a_page_that_was_opened_before_the_first_run_fills(page, runs, options):
    with watching(runs.parent, runs.parent / "not-yet", "--out", runs.parent / "results") as printed:
        printed.wait_for("does not exist yet")
        with serving(*options, cwd=runs.parent) as port:
            page.goto(f"http://localhost:{port}/")
            expect(page.locator("#warnings")).to_contain_text("No run has been loaded")
            runs.rename(runs.parent / "not-yet")
            expect(page.locator(".pane .badge").first).to_have_text("in progress")
            expect(page.locator("#warnings")).to_have_count(0)
            expect(page.locator("#error")).to_be_hidden()


def test_redundancy_flags_go_with_their_stages_marks(runs):
    def flags():
        return of_folder(runs.parent / "results").flags()

    save(runs, "going", reading(1) * 3, "Submitted")
    load(runs, "01,30")
    assert flags()
    save(runs, "another", reading(1), "Submitted")
    load(runs)
    assert not flags()
    load(runs, "01,30")
    assert flags()
