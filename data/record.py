"""The one record that every log format is read into. No stage after 01 knows a file format."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

# Messages, steps and actions are stored by position: add new fields at the end, with a default.

END_OF_FILE = -1
CUT_SHORT = "log cut short"  # the exit status of a stream without its closing event
SUBAGENT = "subagent"  # the variant of a run that another run started
CONTENT_KEY = "task@"  # opens the key of a task that is known by its content, as in retail/task@3f9a0c41d2e7
EARLIER_ATTEMPT = "an earlier attempt, which no report grades"


class Kind(StrEnum):
    """What an action does, in the same words for every scaffold."""

    SEARCH = "search"  # looks for files or text, or lists a folder
    VIEW = "view"  # reads a file
    EDIT = "edit"  # creates, changes, reverts or deletes a file
    TEST = "test"  # a test runner, or a script named as a test or a reproduction
    RUN = "run"  # any other program or inline code
    BUILD = "build"  # compilers, linters and type checkers
    INSTALL = "install"
    VCS = "vcs"  # version control that leaves the working files alone
    NETWORK = "network"
    HOUSEKEEPING = "housekeeping"  # cd, mkdir, echo, removing the run's own scratch files
    THINK = "think"  # a turn without a call, or a tool that only takes notes
    SUBMIT = "submit"
    UNKNOWN = "unknown"


LOOKING_KINDS = (Kind.VIEW, Kind.SEARCH)
NO_WORK_KINDS = (Kind.THINK, Kind.SUBMIT)


class Status(StrEnum):
    """How an action ended. A test that is OK may merely have run to its end: `Action.passed` tells."""

    OK = "ok"
    FAILED = "failed"
    COULD_NOT_RUN = "could_not_run"  # a missing program or module, or a runner that ran no test
    SKIPPED = "skipped"  # an earlier part of its && chain failed
    UNKNOWN = "unknown"


_FAILURES = (Status.FAILED, Status.COULD_NOT_RUN)


@dataclass(slots=True)
class Action:
    kind: Kind
    command: str  # the program or tool, without wrappers
    subcommand: str = ""  # `diff` for git, `view` for an editor, `script` for a script file
    args: list[str] = field(default_factory=list)  # shell words, with the filters that it is piped to
    paths: list[str] = field(default_factory=list)  # relative to the repository where inside it
    # 1-based and inclusive. Negative numbers count from the end, so `tail -5` is (-5, END_OF_FILE).
    lines: list[tuple[int, int]] = field(default_factory=list)
    change: str = ""  # for edits: write, append, modify, revert or delete
    cwd: str = ""
    status: Status = Status.UNKNOWN
    reason: str = ""  # timeout, no_match, not_found, multiple_occurrences, no_change, ...
    # A digest of what `args` leave out of a shell command: its standard input and its over-long words.
    # It is empty if nothing was left out. To tell shell commands from other calls, use `is_shell_command`.
    input_digest: str | None = None

    @property
    def passed(self) -> bool:
        """Whether it is a test that checked something and passed, as a runner's summary or a script's asserts show."""
        return self.kind is Kind.TEST and self.status is Status.OK and not self.reason

    @property
    def merely_ended(self) -> bool:
        """Whether it is a test that ran to its end without a verdict, such as a script that only prints.

        Its `reason` is `no_verdict`, or `printed_error` if its output holds a traceback or speaks of an error.
        A store that an earlier release made lacks these reasons, so there every exit with 0 counts as passed.
        """
        return self.kind is Kind.TEST and self.status is Status.OK and bool(self.reason)

    @property
    def went_wrong(self) -> bool:
        """Whether it failed, could not run, or is a suspect in a chain that failed without showing where."""
        return self.status in _FAILURES or self.reason == "chain_failed"

    @property
    def is_shell_command(self) -> bool:
        """Whether a shell ran it. A store of format 1 did not record this, and says no for every action."""
        return self.input_digest is not None

    @property
    def is_unknown_tool(self) -> bool:
        """Whether it is a call to a tool, such as a booking API, for which trajlab has no rule."""
        return self.kind is Kind.UNKNOWN and not self.is_shell_command


@dataclass(slots=True)
class Message:
    role: str  # system, user, assistant, tool or exit
    text: str
    position: int | None  # its index in the source's list of messages, events or lines
    demonstration: bool = False
    token_ids: list[int] | None = None


@dataclass(slots=True)
class Step:
    """One call with its result, or one model turn without a call."""

    turn: int
    thought: str = ""  # on the first step of its turn, like the tokens and the cost
    tool: str = ""  # empty if there is no call
    arguments: str = ""  # as logged: JSON for a function call, else the command
    command: str = ""  # the call as plain text, comparable between scaffolds
    call_id: str = ""
    result: str | None = None  # without the scaffold's wrapping; None if none was logged
    exit_code: int | None = None
    is_error: bool | None = None  # the scaffold's own verdict on a tool call, where it gives one
    timed_out: bool = False
    clipped: bool = False  # the model saw only a part of the output
    executed: bool = True
    by_scaffold: bool = False  # a closing step that the model did not write
    cwd: str = ""  # where the call started, if the log says
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    call_message: int | None = None  # indices into Run.messages
    result_message: int | None = None
    actions: list[Action] = field(default_factory=list)
    signs: list[str] = field(default_factory=list)  # signs of a broken environment, such as missing_module
    cached_tokens: int | None = None  # the part of `input_tokens` that was read from the provider's cache
    time: float | None = None  # when the model's turn was logged, in seconds since 1970
    seconds: float | None = None  # how long its call took
    withheld: bool = False  # a well-formed call that was not executed because a guard stopped the run

    @property
    def rejected(self) -> bool:
        return not (self.executed or self.by_scaffold or self.withheld)

    @property
    def is_call(self) -> bool:
        return self.executed and bool(self.tool)


@dataclass(slots=True)
class Grading:
    """Kept apart from the run, so that features, detectors and judges cannot read it."""

    resolved: bool | None = None
    reason: str = ""  # why it is unknown, or why it failed without a test
    tests: dict[str, dict[str, list[str]]] = field(default_factory=dict)  # group -> success or failure -> names
    reward: float | None = None
    reference_actions: list[dict[str, Any]] = field(default_factory=list)
    column: str = ""  # the column or key that gave the outcome, where its format leaves a choice
    disagreeing: list[str] = field(default_factory=list)  # the other columns or keys that say the opposite
    # What is known of the task, from the log itself or from --task_table.
    reference_patch: str = ""  # the diff that is known to solve it
    task: dict[str, Any] = field(default_factory=dict)  # every other column, such as FAIL_TO_PASS or difficulty
    checks: dict[str, Any] = field(default_factory=dict)  # the grader's own breakdown, such as tau2's reward parts


@dataclass(slots=True)
class Run:
    """One attempt at one task."""

    instance_id: str
    scaffold: str
    format: str = ""
    model: str = ""
    variant: str = ""  # a declared condition, such as steered or no-user
    domain: str = ""
    repository: str = ""
    detail: str = "full"  # or partial (the log omits some calls), context_only, or no_steps (it is only graded)
    settings: dict[str, str | int | float | bool] = field(default_factory=dict)
    exit_status: str = ""
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None
    patch: str | None = None  # None if the log does not hold it
    # What the log itself names as context: the final files and lines, each retrieval, and the definitions.
    declared_context: dict[str, list[tuple[int, int]]] | None = None
    declared_steps: list[dict[str, list[tuple[int, int]]]] = field(default_factory=list)
    declared_symbols: dict[str, list[str]] = field(default_factory=dict)
    session_id: str = ""
    root: str = ""  # the repository's folder in the agent's environment
    shell_persists: bool = False  # whether a `cd` outlasts its step
    dropped_turns: int = 0  # rejected replies that the log does not hold as model turns
    messages: list[Message] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # Joined after parsing.
    run_id: str = ""
    agent_system: str = ""
    attempt: int = 1
    batch: str = ""
    source: str = ""
    # `input_tokens` counts every token that the model read. These are the part that came from the provider's cache.
    cached_tokens: int | None = None
    started_at: float | None = None  # in seconds since 1970
    seconds: float | None = None  # how long the agent ran, without the set-up and the grading
    # The reading checks that it failed, each with a line of evidence. data/doubts.py lists the checks.
    doubts: dict[str, str] = field(default_factory=dict)
    # A reader sets this where the log states no id, so that `instance_id` is only a position (`runs-7`) or a file's
    # name that says nothing of the task (`output`, a session's id). Loading then knows the task by its content.
    id_is_made_up: bool = False
    content_key: str = ""  # joined after parsing: the task's key, where its id does not tell it from other tasks
    # The tools that the model was offered, in OpenAI's shape, where the log describes them.
    tools: list[dict[str, Any]] = field(default_factory=list)

    @property
    def replies(self) -> int:
        """How often the model replied, counting the rejected replies that the log holds as no step."""
        return len({step.turn for step in self.steps if not step.by_scaffold}) + self.dropped_turns

    @property
    def task_key(self) -> str:
        """What the runs of one task have in common, in every system. Folds and pairs go by it."""
        return self.content_key or self.logged_key

    @property
    def logged_key(self) -> str:
        """The id by which reports know the task, with its domain where ids are bare numbers."""
        bare_number = self.domain and self.instance_id.isdecimal()
        return f"{self.domain}/{self.instance_id}" if bare_number else self.instance_id
