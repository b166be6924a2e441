import re
import shutil

import pytest

from data.store import Store
from figures.report.excerpts import excerpt
from tests.helpers import CHECKOUT, bash, chat, log, refusal, table, trajlab, write

HOSTILE = "</pre></td><img src=//example.invalid/x onerror=alert(1)><script>alert(2)</script>\"'"


def show(page, out):
    page.goto((out / "report.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(part => part.open = true)")
    return " ".join(page.inner_text("body").split())


def test_findings_come_first_and_lead_to_their_steps(page, demo_out, tmp_path):
    shutil.copy(demo_out / "report.html", tmp_path)  # alone, as if mailed
    text = show(page, tmp_path)
    assert page.locator("h2").first.inner_text() == "Which system is best?"
    assert "synthetic" in text[:400]
    assert page.locator("#findings .finding", has_text="earned").locator("p").first.inner_text() in log(demo_out, "52")
    assert all(page.evaluate("[...document.images].map(image => image.naturalWidth)"))
    assert page.locator("img").count() >= 8
    for target in page.evaluate("[...document.querySelectorAll('a[href^=\"#\"]')].map(link => link.hash)"):
        assert page.locator(target).count() == 1
    lead = table(demo_out, "integrity").query("kind == 'hidden_tests'").iloc[0]
    cited = page.locator("#integrity .excerpt", has_text=f"{lead['run_id']}, step {lead['step']}")
    assert "cat /grader/hidden_tests.py" in cited.locator("pre.action").inner_text()
    assert "42_probes it needs a model" in text


def test_hostile_text_stays_text_and_missing_stages_are_named(page, tmp_path):
    calls = bash(f"cat /hidden_tests.py # {HOSTILE}", HOSTILE, HOSTILE), bash("ls")
    write(tmp_path / "runs/a.jsonl", [chat(f"{HOSTILE}{number}", *calls, model=HOSTILE) for number in range(2)])
    write(tmp_path / "runs/<img src=x onerror=alert(3)>.json", b"{")
    trajlab(f"<b>system={tmp_path / 'runs'}", "--out", tmp_path / "out", "--stages", "01,30,51-90")
    text = show(page, tmp_path / "out")
    assert text.count(HOSTILE) >= 6
    assert "<b>system" in text
    assert page.locator("script, img:not([src^='data:'])").count() == 0
    assert "05_bcm it has not been run" in text
    assert "51_failures not enough data" in text


def test_results_of_earlier_input_are_left_out(page, tmp_path):
    write(tmp_path / "runs/a.json", chat("a", bash("cat /hidden_tests.py", "x")))
    trajlab(tmp_path / "runs", "--out", tmp_path / "out", "--stages", "01,52")
    write(tmp_path / "runs/a.json", chat("b", bash("ls")))
    trajlab("--out", tmp_path / "out", "--stages", "01,90")
    text = show(page, tmp_path / "out")
    assert "may have taken a shortcut" not in text
    assert "52_integrity its results are out of date" in text


def test_the_first_screen_says_which_is_best_why_each_fails_and_what_to_try(page, demo_out):
    page.set_viewport_size({"width": 1440, "height": 900})
    page.goto((demo_out / "report.html").as_uri())
    assert " ".join(page.inner_text(".answer").split()) in log(demo_out, "80")
    causes = table(demo_out, "causes").drop_duplicates("agent_system").set_index("agent_system")
    leads = table(demo_out, "changes").drop_duplicates("agent_system").set_index("agent_system")
    assert len(causes) >= 5
    for system in set(table(demo_out, "runs")["agent_system"]):
        row = page.locator(".advice tr").filter(has=page.get_by_text(system, exact=True))
        box = row.bounding_box()
        assert box["y"] + box["height"] <= 900
        assert system not in causes.index or causes["words"][system] in row.inner_text()
        assert system not in leads.index or leads["advice"][system] in row.inner_text()
    scores = table(demo_out, "leaderboard_ranks")["success"]
    drawn = page.evaluate("[...document.querySelectorAll('.board circle')].map(dot => dot.getAttribute('cx'))")
    assert drawn[: len(scores)] == [f"{score:.1%}" for score in scores]
    assert not re.search(r"\bp [=<]|AUC|BCM", page.inner_text(".side-by-side") + page.inner_text("#best"))


def test_a_term_is_explained_beside_its_first_use(page, demo_out):
    text = show(page, demo_out)
    for term in ("BCM", "AUC", "Scaffold", "Target test"):
        assert 0 <= text.index(f"{term}: ") - text.lower().index(term.lower()) < 3000


def test_sixty_systems_are_all_there_and_the_page_opens_with_a_few(page, tmp_path):
    runs = [
        chat(f"task-{task}", bash("ls", "a.py"), model=f"model-{system:02}") | {"resolved": task < system / 6}
        for system in range(60)
        for task in range(10)
    ]
    write(tmp_path / "runs/all.jsonl", runs)
    trajlab(tmp_path / "runs", "--out", tmp_path / "out", "--stages", "01,90")
    page.goto((tmp_path / "out/report.html").as_uri())
    assert page.locator(".advice td.name").count() == page.locator(".board td.name").count() == 60
    assert page.locator(".side-by-side").bounding_box()["height"] < 750
    assert "For a ranking, run stage 80." in page.inner_text("#best")


def test_a_folder_of_an_earlier_release_gets_a_report(page, tmp_path):
    out = shutil.copytree(CHECKOUT / "tests/stored/format_1", tmp_path / "out")
    trajlab("--out", out, "--stages", "90")
    text = show(page, out)
    assert all(system in page.inner_text(".advice") for system in table(out, "runs")["agent_system"])
    assert "Run stage 56 for ideas." in text


# The keys are put together here, so that no scanner takes this file for a leak.
API_KEY = "sk-" + "proj-" + "Zq7Lm2Xv9Kd4Rt8Wb3Nc6Hy5Jf1Gs0PaUeOi"
BEARER = "Vh4kT9" + "xWq2Lr7ZpB5mYc8Dn3"
PASSWORD = "Tr0ub4" + "dorXq9Lzw"
EDIT = {"command": "str_replace", "path": "/repo/a.py", "old_str": "keep\nold <line>", "new_str": "keep\nnew line"}


@pytest.fixture(scope="module")
def leaky_out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    runs = []
    for number in range(12):
        padding = "x " * (60 + 3 * number)  # so that the stages' cuts fall at every place in the key
        refused = ("connect", {"host": "db"}, f"Error: {'y ' * (30 + 3 * number)}Authorization: Bearer {BEARER}")
        calls = [
            bash("cat .env", f"OPENAI_API_KEY={API_KEY}\nURL=postgres://app:{PASSWORD}@db.invalid/app"),
            bash("cat .env", f"OPENAI_API_KEY={API_KEY}\nURL=postgres://app:{PASSWORD}@db.invalid/app"),
            bash(f"cat /hidden_tests.py # {padding}{API_KEY}", f"{padding} {PASSWORD} {'z ' * 400}", f"Use {PASSWORD}"),
            refused,
            ("str_replace_editor", EDIT, "The file /repo/a.py has been edited."),
        ]
        runs.append(chat(f"task-{number}", *calls))
    write(folder / "runs/a.jsonl", [*runs, chat("clean", bash("ls", "a.py"))])
    stages = "01,02,21,30,52,56,90"
    trajlab(folder / "runs", "--out", folder / "out", "--stages", stages, "--viewer_url", "http://localhost:9123")
    return folder / "out"


def test_no_part_of_a_secret_is_in_the_report_the_logs_or_the_tables(leaky_out):
    files = [file for pattern in ("*.*", "files/*", "marks/*", "manifests/*") for file in leaky_out.glob(pattern)]
    assert leaky_out / "report.html" in files
    for file in filter(lambda file: file.is_file(), files):
        text = file.read_text()
        for secret in (API_KEY.removeprefix("sk-proj-"), BEARER, PASSWORD):
            assert not any(secret[start : start + 5] in text for start in range(len(secret) - 4)), file.name
    assert "OPENAI_API_KEY=[MASKED]" in (leaky_out / "report.html").read_text()
    assert any(API_KEY in run.steps[0].result for run in Store.open(leaky_out).runs())


def test_the_secrets_are_counted_and_their_runs_are_named(page, leaky_out):
    secrets = table(leaky_out, "secrets")
    assert list(secrets["secrets"]) == [6] * 12
    assert "72 possible secrets (keys, passwords) in 12 runs" in show(page, leaky_out)
    assert all(run_id in page.inner_text("#secrets") for run_id in secrets["run_id"])
    assert "clean" not in page.inner_text("#secrets")


def test_links_lead_to_the_named_viewer_and_runs_without_outcomes_say_so(page, leaky_out, capsys):
    text = show(page, leaky_out)
    links = page.evaluate("[...document.querySelectorAll('a:not([href^=\"#\"])')].map(link => link.href)")
    assert links
    assert all(link.startswith("http://localhost:9123/#run=") for link in links)
    assert "viewer at http://localhost:9123/, which must be running" in text
    assert "No run has a known outcome" in page.inner_text("#best")
    assert "write it like" in refusal(capsys, "--out", leaky_out, "--stages", "90", "--viewer_url", "localhost:8000")


def test_an_excerpt_shows_an_edit_as_a_labelled_diff_and_a_call_with_its_names(page, leaky_out):
    store = Store.open(leaky_out)
    run_id = table(leaky_out, "secrets")["run_id"][0]
    page.set_content(excerpt(store, run_id, 4) + excerpt(store, run_id, 3))
    assert "- old text (old_str), + new text (new_str)" in page.inner_text("body")
    assert page.locator(".diff .old").all_text_contents() == ["-old <line>"]
    assert page.locator(".diff .new").all_text_contents() == ["+new line"]
    assert page.locator("pre.action").last.inner_text() == "connect\nhost: db"
