"""What a run did to earlier results: the files that it removed, and those that it left out of date.

These notes go to the terminal alone, because a log must be the same as that of a run into an empty folder.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from trajlab import manifest
from trajlab.errors import UserError
from trajlab.job import Job
from trajlab.manifest import Manifest
from trajlab.reuse import NO_EFFECT
from trajlab.roots import command_for
from trajlab.text import printable

REPORT = "report.html"
_MAX_NAMED = 4  # files


def _dropped_options(job: Job) -> list[str]:
    """Return the options, such as `prune`, that the stage's last run had and this one has not."""
    last_arguments = job.previous.arguments if job.previous else {}
    options = []
    for name, value in last_arguments.items():
        if name in NO_EFFECT or not value or job.manifest.arguments.get(name):
            continue
        options.append(f"`{name}`" if value is True else f"`{name}={value}`")
    return options


def removal_notice(job: Job) -> str:
    """Return the note on the files that the job has removed."""
    files = ", ".join(job.removed[:_MAX_NAMED])
    if len(job.removed) > _MAX_NAMED:
        files += f" and {len(job.removed) - _MAX_NAMED:,} more"
    sentence = f"note: stage {job.stage.name[:2]} removed {files}, which its last run made and this one did not."
    if options := _dropped_options(job):
        sentence += f" That run had the option {', '.join(options)}."
    return printable(sentence)


def _is_outdated(out: Path, last: Manifest, jobs: Sequence[Job]) -> bool:
    if manifest.first_stale(out, last) or any(job.stage.name in last.did_without for job in jobs):
        return True
    if REPORT not in last.outputs:
        return False
    if any(manifest.load(out, stage) is None for stage in last.summed_up):  # That stage has been deleted.
        return True
    # The report also shows findings and logs, and says which stages had not run. Its inputs do not record those.
    return any(job.has_news and job.stage.name < last.stage for job in jobs)


def _outdated(out: Path, manifests: Sequence[Manifest], jobs: Sequence[Job]) -> list[Manifest]:
    """Return the manifests of the stages that did not run with these jobs, and whose results no longer stand."""
    just_run = {job.stage.name for job in jobs}
    outdated = []
    for last in manifests:
        with suppress(UserError):  # The stage that needs a damaged manifest reports it.
            if last.stage not in just_run and _is_outdated(out, last, jobs):
                outdated.append(last)
    return outdated


def _to_renew(outdated: Sequence[Manifest], manifests: Sequence[Manifest]) -> list[str]:
    """Return the outdated stages and all that would be outdated once those have run, so that one command is enough."""
    stages: list[str] = []
    for last in manifests:
        reads_a_renewed_stage = any(stage in stages for stage in (*last.inputs, *last.did_without))
        sums_up_a_renewed_stage = REPORT in last.outputs and bool(stages)  # The report shows every earlier stage.
        if last in outdated or reads_a_renewed_stage or sums_up_a_renewed_stage:
            stages.append(last.stage)
    return stages


def outdated_notice(out: Path, jobs: Sequence[Job]) -> str:
    """Return the note on the results that are out of date when these jobs have ended, or nothing if none are."""
    manifests = [last for last in manifest.readable(out) if last.has_script]
    outdated = _outdated(out, manifests, jobs)
    if not outdated:
        return ""
    numbers = ",".join(stage[:2] for stage in _to_renew(outdated, manifests))
    has_report = any(REPORT in last.outputs for last in outdated) and (out / REPORT).is_file()
    subject = f"{REPORT} is" if has_report else "some results are"
    command = f"{command_for(out)} --stages {numbers}"
    return printable(f"note: {subject} out of date. To renew the stale stages, run `{command}`.")
