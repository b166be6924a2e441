"""What loading knows about runs, reports and skipped files, without the runs' text.

The rows are plain dicts. Loading fills a run's row in several steps, and each class below lists the keys of one step.
"""

from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict


class HealthCounts(TypedDict):
    """The counts that `data.health.health_counts` takes from a run's steps."""

    total_steps: int
    executed_calls: int  # steps whose call was carried out
    unclassified_calls: int  # executed calls with a part that no rule recognises
    rejected_turns: int  # replies that the scaffold refused
    replies: int  # all replies of the model, the refused ones included
    test_runs: int
    unstarted_tests: int  # test runs that could not start
    # The steps that show each sign of a broken environment.
    missing_module_steps: int
    missing_command_steps: int
    install_steps: int
    timeout_steps: int


class TaskContent(TypedDict):
    """What tells a run's task from others, apart from its id (data/loading/task_content.py). Digests may be empty."""

    kind_of_id: str  # whether its id is a name, a number, or made up
    prompt: str  # a digest of the text that sets the task
    pieces: str  # a checksum for each sentence of that text, packed
    is_conversation: bool  # whether the user goes on talking, as a simulated customer does
    reference: str  # a digest of the reference actions' names and arguments
    labelled_reference: str  # the same with the actions' own ids, where they have any
    reference_mentioned: float  # the share of the reference's values that come up in the run


class ParsedRow(HealthCounts):
    """The keys that parsing sets (data/loading/shard_cache.py). They depend only on the run's own log."""

    run_id: str  # the task's id and a digest of the log; an exact copy later gets ".2", ".3", ...
    instance_id: str  # the task's id
    logged_key: str  # the task's id, with its domain where ids are bare numbers
    task_key: str  # the same, until `identify_tasks` finds that only the task's content tells which it is
    content: TaskContent
    repository: str
    scaffold: str  # the program that ran the model, such as "swe-agent"
    model: str  # empty if the log does not name it
    variant: str  # a declared condition, such as "steered" or "subagent"
    format: str  # the name of the reader that read it
    detail: str  # "full", "partial" (the log omits some calls), "context_only" or "no_steps"
    exit_status: str  # how the run ended, in the scaffold's words
    input_tokens: int | None
    output_tokens: int | None
    cached_tokens: int | None  # the part of the input that came from the provider's cache
    cost: float | None  # in dollars
    seconds: float | None  # how long the agent ran
    domain: str
    doubts: dict[str, str]  # the reading checks that it failed, each with its evidence
    doubt: str  # the names of those checks
    source: str  # the log's path
    session_id: str  # the scaffold's own id, by which two logs of one run are matched
    empty_patch: bool | None  # None if the patch is not known; `join_patch` may then set it
    row: int  # the run's position among those of its source
    stored_at: NotRequired[tuple[str, int]]  # the shard and the row that hold the run's text
    digest: NotRequired[str]  # of that row's cells, by which later stages know a run that they have seen
    resolved: bool | None  # the log's own verdict, until `join_outcome` puts the final one here
    reason: str  # the log's own reason for that verdict
    outcome_column: str  # the column or key that gave `resolved`
    disagreeing: list[str]  # the other columns or keys that say the opposite
    has_reference: bool  # whether the log itself holds a reference patch or reference actions


class GatheredKeys(TypedDict):
    """The keys that `load` sets while it gathers the runs of all inputs (data/loading/all_inputs.py)."""

    shard: str  # the key of its source's summary
    held: NotRequired[Any]  # what `hold(run)` returned, if `load` was given such a function
    copy_of: str  # the id of the run of which it is an exact copy, or empty
    system_tasks: set[str]  # the instance ids and task keys of all runs of its system
    all_tasks: set[str]  # the same for all systems


class SystemKeys(TypedDict):
    """The keys that `assign_systems` sets (data/loading/systems.py)."""

    agent_system: str
    batch: str  # the run's subfolder within its system's folder
    attempt: int  # counts the system's runs of this task, from 1


class OutcomeKeys(TypedDict):
    """The keys that `join_patch` and `join_outcome` set (data/outcomes/joining.py)."""

    patch: tuple[str, int] | None  # the shard and index of a patch that comes from a predictions file
    tests: tuple[str, int] | None  # the shard and index of per-test results that come from a report
    outcome_reason: str  # why the outcome is unknown, or why the run failed without a test
    outcome_source: str  # the file that gave the outcome
    outcome_conflict: bool  # whether the outcome is unknown because reports disagree
    overruled: str  # a less trusted file that gives the opposite outcome, or empty
    task: NotRequired[tuple[str, int]]  # the key and index of its task's row in a task table; `store_tasks` sets it


class RunRow(ParsedRow, GatheredKeys, SystemKeys, OutcomeKeys):
    """A run as `load` returns it, with the keys of all steps. Most of them become columns of runs.csv."""


class SkipRow(TypedDict):
    """A file, or a line of one, that gave no run. It becomes a row of skipped.csv."""

    source: str
    reason: str
    line: NotRequired[int | None]  # None if the whole file is meant
    empty_run: NotRequired[bool]  # whether it is a readable transcript without steps
    run_id: NotRequired[str]  # the run that an empty transcript becomes if a report grades it
    failed_at: NotRequired[str]  # the place in a reader's code that raised an error, if that is the reason
    agent_system: NotRequired[str]  # the system whose runs lie nearest; stage 01 sets it


# JSON gives these two back as lists, so unpack them and never compare them whole.
StoredVerdict = tuple[bool | None, str, int | None]  # resolved, the reason, and the index of its per-test results
StoredPatch = tuple[bool, int]  # whether the patch is empty, and its index


class ReportRow(TypedDict):
    """An evaluation report or an outcome table."""

    file: str
    verdicts: dict[str, StoredVerdict]  # by the id that the report uses
    per_instance: bool  # whether it grades a single task, which makes it win a tie
    only_successes: bool  # whether an attempted task that it does not name has failed
    conflicts: list[str]  # the ids to which it gives two different verdicts
    id_column: str  # where its ids were found
    columns: dict[str, str]  # for each id, the column, key or list that gave its verdict
    disagreeing: dict[str, list[str]]  # for some ids, the other columns that say the opposite
    by_other_ids: list["ReportRow"]  # the same verdicts, under each further id column
    note: str  # an assumption that reading it took, as a sentence
    is_trajlabs_table: bool  # whether it is a copy of a table that trajlab wrote
    # `fit` sets these two (data/outcomes/fitting.py).
    matches: int  # how many of its ids name a run
    respelled: list[str]  # its ids that name a run only in another letter case


@dataclass
class Summary:
    """What one source holds. Naming systems and joining outcomes need nothing else, so neither opens a shard.

    Per-test results and patches are too large for it. They lie in a list beside the shard, and an "index" above is
    a position in that list.
    """

    key: str  # changes with the source, and names its list of per-test results and patches
    files: list[str]
    runs: list[ParsedRow] = field(default_factory=list)
    reports: list[ReportRow] = field(default_factory=list)
    patches: dict[str, dict[str, StoredPatch]] = field(default_factory=dict)  # by predictions file, then by task
    side_files: list[str] = field(default_factory=list)
    skipped: list[SkipRow] = field(default_factory=list)
    reused: bool = False  # whether it came from the store, without parsing
    # The errors of the user's parser on files for which the built-in readers then accounted.
    parser_failures: list[SkipRow] = field(default_factory=list)
    shards: list[str] = field(default_factory=list)  # the names of the shards that hold it
