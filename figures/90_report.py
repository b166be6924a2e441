"""All findings in one page that can be mailed, and opens offline.

    python figures/90_report.py [--viewer_url URL]

The page opens with which system is best, why each fails and what to try. It holds excerpts of the runs' text, with keys
and passwords masked, so share it as you would the code that the agents worked on. The parts and their Jinja2 templates
are in figures/report/, and docs/report.md describes the page.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

from data.health import caveats
from data.store import INDEX
from figures.report import bodies, hidden_secrets
from figures.report.bodies import (
    PAIR_DETAILS,
    comparison,
    failures,
    fingerprints,
    health,
    integrity,
    patterns,
    systems,
    waste,
)
from figures.report.excerpts import VIEWER, linked_to
from figures.report.first_screen import first_screen
from figures.report.marked_steps import marked_steps
from figures.report.markup import Content, Html, markup, page, render, table, tag
from figures.report.results import MAX_LOG as MAX_LOG
from figures.report.results import ON_REQUEST, Results
from figures.report.results import Row as Row
from figures.report.terms import Explainer, terms_note
from trajlab.job import Job
from trajlab.manifest import Rank
from trajlab.stage import Stage
from trajlab.text import count

REPORT = "report.html"
SECRETS = "secrets.csv"
# Beyond these numbers, the others are a click away.
MAX_CAVEATS = 12
MAX_ANSWERS = 4  # findings under one question
MAX_LINES = 12  # findings at the top of a section
# What the sections below take from the shipped stages. The first file of each tells whether its results stand.
# A stage of your own needs no entry: its findings, figures, marks and log get a section by themselves.
READS = {
    "01_load": ("runs.csv", INDEX, "skipped.csv"),
    "02_inspect": ("health.csv",),
    "03_features": ("features.csv", "feature_means.png"),
    "04_fingerprints": ("predictor_metrics.csv",),
    "05_bcm": ("bcm_results.csv", "bcm.png"),
    "06_clusters": ("cluster_summary.csv",),
    "08_confounds": ("confounds.csv",),
    "09_inconsistency": ("agent_statistical_summary.csv",),
    "10_gaming": ("flagged_runs.csv",),
    "11_drift": ("drift.csv",),
    "21_patterns": ("graph_metrics.csv", "phase_flow.png"),
    "30_judge": ("redundant_steps.csv",),
    "31_evaluate": ("detector_stand_ins.csv",),
    "32_waste": ("waste.csv", "waste.png"),
    "33_ask": ("answers.csv", "answer_rates.csv"),
    "42_probes": ("probe_results.csv", "probe_heat_map.png"),
    "43_steering": ("steering_classes.csv", "dose_response.png"),
    "50_extended": ("extended_metrics.csv", "extended_auc.png"),
    "51_failures": ("failures.csv", "disagreements.csv", "failures.png"),
    "52_integrity": ("integrity.csv", "integrity_success.csv"),
    "53_compare": ("comparison.csv", *PAIR_DETAILS, "comparison.png"),
    "54_early_warning": ("early_warning.csv", "early_warning.png"),
    "55_diagnose": ("causes.csv", "causes.png"),
    "56_obstacles": ("changes.csv", "broken_tasks.csv", "obstacles.png"),
    "57_attempts": ("attempt_scores.csv", "attempts.png"),
    "58_curate": ("curation.csv",),
    "59_validate": ("validation.csv", "label_disagreements.csv"),
    "80_leaderboard": ("leaderboard.csv", "leaderboard_ranks.csv", "leaderboard.png", "success_against_cost.png"),
}

NAMES = {stage[:2]: stage for stage in READS}


@dataclass(frozen=True)
class Section:
    """A part of the page. It shows its stages' findings, then its body, then their marks and logs."""

    id: str
    title: str
    stages: tuple[str, ...]  # a stage of READS by its number, and any other by its name
    body: Callable[[Results], Content]
    question: str = ""  # Near the top of the report, its stages' findings stand as the answer to this.
    terms: tuple[str, ...] = ()  # those of figures/report/terms.toml that its figures use
    is_always_shown: bool = False  # whether its body has something to show even before its stages have run

    @property
    def stage_names(self) -> list[str]:
        return [NAMES.get(stage, stage) for stage in self.stages]


def _only(figure: str) -> Callable[[Results], Content]:
    return partial(Results.picture, name=figure)


_FINGERPRINT_STAGES = ("50", "04", "05", "06", "08", "09", "10", "11")
_FINGERPRINT_TERMS = ("AUC", "Fingerprint", "BCM", "Floor", "Refit")
SECTIONS = (
    Section("comparison", "Comparison", ("80", "53"), comparison, "How do the systems compare?", ("Interval",)),
    Section("causes", "Causes", ("55",), bodies.causes, "Why do runs fail?", ("By elimination",)),
    Section("changes", "What to change", ("56",), bodies.changes, "What else is in the way?"),
    Section("questions", "Your questions", ("33",), bodies.questions, "What did you ask?"),
    Section("validation", "Labels", ("59",), bodies.validation, "Do the labels agree?"),
    Section("failures", "Failures", ("51",), failures, "What did the grader see?"),
    Section("integrity", "Integrity", ("52",), integrity, "Were the wins earned?"),
    Section("waste", "Waste", ("32", "30", "31"), waste, "What was wasted?"),
    Section("attempts", "Attempts", ("57",), _only("attempts.png"), "Can the best attempt be picked?"),
    Section("curation", "Training data", ("58",), bodies.curation, "What is fit to train on?"),
    Section("patterns", "Patterns", ("21",), patterns, "Do failures look different?", ("Phase",)),
    Section(
        "fingerprints", "Behaviour", _FINGERPRINT_STAGES, fingerprints, "What predicts success?", _FINGERPRINT_TERMS
    ),
    Section("stopping", "Early warning", ("54",), _only("early_warning.png"), "When could we stop?", ("AUC",)),
    Section("probes", "Probes", ("42",), _only("probe_heat_map.png"), "What do activations show?", ("Probe", "AUC")),
    Section("steering", "Steering", ("43",), _only("dose_response.png"), "Is it a lever?", ("Steering",)),
    Section("systems", "Systems", ("03",), systems, is_always_shown=True),
    Section("health", "Data health", ("01", "02"), health, "What was read?"),
)


def checked_viewer_url(text: str) -> str:
    address = urlsplit(text)
    if address.scheme not in ("http", "https") or not address.hostname or "#" in text or "@" in address.netloc:
        raise argparse.ArgumentTypeError(f"write it like {VIEWER}, with no user, password or # part")
    return address._replace(path=address.path or "/").geturl()


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--viewer_url",
        "--viewer-url",
        type=checked_viewer_url,
        default=VIEWER,
        metavar="URL",
        help="the address of `trajlab serve`, for the links to runs; default: %(default)s",
    )


def sections_for(results: Results) -> list[Section]:
    """Return the sections above, and one more for every other stage that has findings or marks."""
    sections = []
    for section in SECTIONS:
        first_stage = section.stage_names[0]
        if first_stage in results.findings or first_stage not in ON_REQUEST:
            sections.append(section)
    placed = {stage for section in SECTIONS for stage in section.stage_names}
    for stage, earlier in results.earlier.items():
        if stage not in placed and stage in results.findings:
            title = stage[3:].replace("_", " ").capitalize()
            body = partial(Results.figures, stage=stage)
            sections.append(Section(f"stage-{stage}", title, (stage,), body, earlier.manifest.title or title))
    return sections


def is_pending(results: Results, section: Section) -> bool:
    """Return whether the section has nothing to show until more stages have run, as after --quick."""
    return not section.is_always_shown and all(stage in results.pending for stage in section.stage_names)


def caveats_of(results: Results) -> list[str]:
    """Return stage 01's doubts and lost outcomes, and then each system's faults."""
    doubts = results.ranked("01_load", Rank.NORMAL)[1:]  # The first finding only counts what was loaded.
    return doubts + [f"{system}: {'; '.join(notes)}." for system, notes in caveats(results.runs).items()]


def opening(results: Results, shown: list[Section], more_caveats: Sequence[Content] = ()) -> Html:
    """Return the top of the page: the first screen, the caveats, the other findings, and then the minor ones."""
    warnings = caveats_of(results)
    said_above = {*warnings, *results.ranked("80_leaderboard", Rank.HEADLINE)}
    actions = []
    answers = []
    asides = []
    for section in shown:
        findings = []
        for stage in section.stage_names:
            if stage != "56_obstacles":  # Its leads are on the first screen.
                actions += results.ranked(stage, Rank.ACTION)
            findings += results.ranked(stage, Rank.HEADLINE, Rank.NORMAL, Rank.SECONDARY)
            asides += [(section, finding) for finding in results.ranked(stage, Rank.DETAIL)]
        if findings := [finding for finding in findings if finding not in said_above]:
            answers.append((section, findings))
        first_stage = section.stage_names[0]
        if first_stage in results.findings and first_stage in results.absent:  # It ran, but had too little data.
            asides.append((section, f"Not done: {results.absent[first_stage]}."))
    explainer = Explainer()  # The arguments below are in the order of the page.
    return render(
        "opening.html",
        first_screen=first_screen(results, explainer),
        actions=actions,
        caveats=[*more_caveats, *warnings],
        most_caveats=MAX_CAVEATS,
        caveat_terms=explainer.note_on(warnings),
        answers=[(section, findings, explainer.note_on(findings[:MAX_ANSWERS])) for section, findings in answers],
        most_answers=MAX_ANSWERS,
        asides=[(section, finding, explainer.note_on(finding)) for section, finding in asides],
    )


def section_of(results: Results, section: Section) -> Html:
    stages = section.stage_names
    lines = [line for stage in stages for line in results.findings.get(stage, [])]
    absent = [stage for stage in stages if stage in results.absent and stage not in results.pending]
    lines += [f"Stage {stage} is not here: {results.absent[stage]}." for stage in absent]
    standing = [stage for stage in stages if stage in results.findings]
    body = markup(section.body(results))
    marks = markup(
        marked_steps(results.store, results.earlier[stage].marks()) for stage in stages if results.has_marks(stage)
    )
    terms = terms_note([lines, body, marks], section.terms if standing else ())
    logs = [results.log(stage) for stage in standing]
    return render(
        "section.html",
        section=section,
        lines=lines,
        most_lines=MAX_LINES,
        terms=terms,
        body=body,
        marks=marks,
        logs=logs,
    )


def find_secrets(job: Job, results: Results) -> list[hidden_secrets.RunSecrets]:
    """Search every run for keys and passwords, and list the runs that hold some."""
    searched = results.store.map(job, hidden_secrets.secrets_of, label="secrets", only_full=False)
    exposed = [run for run in searched if run.kinds]
    rows = [run.row() for run in exposed]
    job.write_table(SECRETS, rows, hidden_secrets.COLUMNS)
    if exposed:
        job.finding(hidden_secrets.secrets_finding(exposed))
        job.log.table(rows, hidden_secrets.MAX_LISTED, f"files/{SECRETS}")
    return exposed


def run(job: Job) -> None:
    results = Results(job)
    all_sections = sections_for(results)
    sections = [section for section in all_sections if not is_pending(results, section)]
    about = f"{count(len(results.runs), 'run')} of {count(len(results.runs_by_system()), 'system')}"
    absent = [{"stage": stage, "why": reason} for stage, reason in results.absent.items()]
    exposed = find_secrets(job, results)
    secrets_finding = hidden_secrets.secrets_finding(exposed) if exposed else ""
    secrets_caveats = [[f"{secrets_finding} ", tag("a", "Which runs", href="#secrets")]] if exposed else []

    body = render(
        "report.html",
        about=about,
        is_synthetic=job.manifest.synthetic,
        caveats=len(secrets_caveats) + len(caveats_of(results)),
        opening=opening(results, sections, secrets_caveats),
        sections=sections,
        viewer_url=job.args.viewer_url,
        evidence=[section_of(results, section) for section in sections],
        secrets_finding=secrets_finding,
        secrets=hidden_secrets.secrets_table(exposed),
        absent=table(absent),
        pending_stages=results.pending,
        pending_sections=[section for section in all_sections if section not in sections],
    )
    body = hidden_secrets.without_secrets(body, known={secret for run in exposed for secret in run.values})
    body = linked_to(job.args.viewer_url, body)

    size = job.output(REPORT).write_bytes(page(f"trajlab: {about}", body).encode())
    job.log.say(f"Wrote {REPORT}, of {size / 1e6:.1f} MB. It needs no network, and holds excerpts of the runs' text.")
    job.log.table(absent)


STAGE = Stage(
    __file__,
    run,
    reads=READS,
    reads_all=True,
    writes=(REPORT, SECRETS),
    add_arguments=add_arguments,
    watches=lambda job: [job.out / f"{stage}.txt" for stage in READS],
    quick=True,
)

if __name__ == "__main__":
    STAGE.main()
