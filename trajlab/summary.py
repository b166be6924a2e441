"""The text that ends a run: the most useful findings, what could not be done, and where to look next."""

from collections.abc import Sequence
from pathlib import Path

from trajlab.log import wrap
from trajlab.manifest import Manifest, Rank, ranked_findings
from trajlab.text import count, printable

MAX_LINES = 10  # Findings of the lower ranks are printed only as long as the list is no longer than this.
FEW_STAGES = 6  # Whoever runs no more stages with findings than these has asked for them, and gets every finding.

Finding = tuple[Rank, str, str]  # its rank, its stage and its sentence


def _printed(finding: Finding) -> str:
    _, stage, sentence = finding
    return wrap(sentence, f"  {stage[:2]}  ", " " * 6)


def _lines_of(finding: Finding) -> int:
    return len(_printed(finding).splitlines())


def _essential(findings: Sequence[Finding]) -> set[Finding]:
    """Return the findings that are never left out. Doubts, and whatever a user's stage says, have the normal rank."""
    essential = set()
    first_actions: dict[str, Finding] = {}  # of each stage
    for finding in findings:
        rank, stage, _ = finding
        if rank is Rank.ACTION:
            first_actions.setdefault(stage, finding)
        elif rank in (Rank.HEADLINE, Rank.NORMAL):
            essential.add(finding)
    return essential | set(first_actions.values())


def most_useful(findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings to print, of those that `ranked_findings` gave, in the same order."""
    if len({stage for _, stage, _ in findings}) <= FEW_STAGES:
        return list(findings)
    chosen = _essential(findings)
    lines = sum(map(_lines_of, chosen))
    for finding in findings:
        if finding in chosen:
            continue
        lines += _lines_of(finding)
        if lines > MAX_LINES:
            break
        chosen.add(finding)
    return [finding for finding in findings if finding in chosen]


def _not_done(manifests: Sequence[Manifest]) -> list[str]:
    stopped_by_cause: dict[str, list[str]] = {}
    for manifest in manifests:
        if manifest.lacking:
            stopped_by_cause.setdefault(manifest.lacking_cause or manifest.lacking, []).append(manifest.stage[:2])
    return [
        wrap(f"Not done in {', '.join(numbers)}: {cause}.", "  ", " " * 6)
        for cause, numbers in stopped_by_cause.items()
    ]


def summary(manifests: Sequence[Manifest], out: Path) -> str:
    """Return the closing text for the stages that ran into the folder `out`."""
    findings = ranked_findings(manifests)
    shown = most_useful(findings)
    is_synthetic = any(manifest.synthetic for manifest in manifests)
    has_report = any("report.html" in manifest.outputs for manifest in manifests)
    place = printable(str(out))

    lines = [""]
    if listed := [*map(_printed, shown), *_not_done(manifests)]:
        lines += ["Findings (synthetic demo corpus)" if is_synthetic else "Findings", *listed, ""]
    if left_out := len(findings) - len(shown):
        where = "The report has" if has_report else "The logs have"
        lines.append(f"{where} these and {count(left_out, 'more finding')}.")
    if has_report:
        lines.append(f"Report: {place}/report.html")
    lines.append(f"Logs: {place}/*.txt   Tables: {place}/files/   Figures: {place}/figures/")
    return "\n".join(lines)
