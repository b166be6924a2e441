"""Take a scaffold's wrapping off a result, whichever container holds it, and read from it how the command ended.

Each wrapper is one function that returns whether the result was in it. A wrapper must have its whole shape, at the
very start or end of the result, so that a program which merely prints "exit code 1" is left alone.
docs/dialects.md shows an example of each.
"""

import re
from typing import Any

import orjson

from data.readers.values import as_float, as_int, as_text, dig, join_texts
from data.record import Step

_TIMEOUT_CODE = 124  # what `timeout` exits with, and Codex after it
_STILL_RUNNING = -1  # what OpenHands logs for a command that it stopped waiting for
# What a scaffold adds lies within this many characters of a result's start or end.
_REACH = 600
_STATE_REACH = 2000
# A first line is the echoed command if this many of its characters occur in the opening of the arguments.
_ECHO_LENGTH = 20
_ARGUMENTS_OPENING = 60

# Matches the name of a tool that runs programs. What another tool returns, such as a file, has no exit code.
_RUNS_PROGRAMS = re.compile(r"bash|shell|terminal|command|cmd|exec|stdin|patch|python|^run|^sh$", re.IGNORECASE)
_LABEL = re.compile(
    r"""
      (?:OBSERVATION|Observation(?:\ \d+)?):[ \n]?      # SWE-agent and ReAct
    | EXECUTION\ RESULT\ of\ \[.{0,200}?\]:\n           # OpenHands
    | The\ output\ of\ the\ OS(?::\n{0,2}|\ is\ empty\.)  # AgentBench
    | \[[a-z_]{3,40}(?:\ for\ '(?s:.{0,2000}?)')?\]\ Result:\n?  # Cline: [read_file for 'a.py'] Result:
    """,
    re.VERBOSE,
)
_RESPONSE_TAG = re.compile(r"\s*<(tool_response|tool_result|function_results?|observation)>\n?")
_BETWEEN_RESPONSES = re.compile(r"(?<=</tool_response>)\s*(?=<tool_response>)")
_SHELL_STATE = re.compile(r"\n?\(Open file: .*\)\n\(Current directory: (.*)\)\nbash-\$\s*$")
_NO_OUTPUT = "Your command ran successfully and did not produce any output."

_RETURN_CODE = re.compile(r"(?:<exception>(.{0,5000}?)</exception>\s*)?<returncode>(-?\d{1,9})</returncode>", re.DOTALL)
_TAGGED_TIMEOUT = re.compile(r"The last command <command>.*?</command> timed out", re.DOTALL)
_CODE_KEYS = ("returncode", "exit_code", "exitCode", "return_code")
_OUTPUT_KEYS = ("output", "output_head", "stdout", "stderr")
_CODEX_HEADER = re.compile(
    r"""
    (?: (?:Chunk\ ID|Wall\ time|Original\ token|Total\ output|Exit\ code|Process\ ) [^\n]*\n )+  # Exit code: 0
    Output:\n?
    """,
    re.VERBOSE,
)
_CODEX_CODE = re.compile(r"(?:Process exited with code|Exit code:) (-?\d{1,9})")
_CODEX_TRUNCATED = re.compile(r"\d (?:tokens|chars) truncated|\[\.\.\. omitted \d")
_CLAUDE_CODE = re.compile(r"(?:Error: )?Exit code (\d{1,9})(?:\n|\Z)")
_CLINE_HEADER = re.compile(
    r"""
    Command\ (?:executed|failed\ with) (?:\.|\ in\ terminal|\ successfully|\ exit\ code) [^\n]* (?:\n|\Z)
    (?:Exit\ code:[^\n]*\n?)?  # Roo Code gives a failure's code a line of its own
    (?:Output:\n?)?
    """,
    re.VERBOSE,
)
_CLINE_CODE = re.compile(r"[Ee]xit code:? (-?\d{1,9})")
_GEMINI_OUTPUT = re.compile(r"\nDirectory: .*\n(?:Output|Stdout): ")
_GEMINI_ENDING = re.compile(
    r"""
    (?:\nError:\ (.*))?
    (?:\nExit\ Code:\ (?:(-?\d{1,9})|\(none\)))?
    (?:\n(?:Signal|Background\ PIDs):\ .*)*
    \nProcess\ Group\ PGID:\ \S+\s*\Z
    """,
    re.VERBOSE,
)
_CLOSING_CODE = re.compile(r"(?:\A|\n\n)Command exited with code (-?\d{1,9})\.?\Z")
_OPENHANDS_CODE = re.compile(r"\[(?:Command finished|The command completed) with exit code (-?\d{1,9})\.?\]")
_OPENHANDS_FOLDER = re.compile(
    r"""
      \[Current\ working\ directory:\ (.+)\]
    | ^\w+@[\w-]+:(/\S*)\ \#\ $               # the shell's prompt: root@host:/workspace #
    """,
    re.MULTILINE | re.VERBOSE,
)
# Matches the start of the notes that OpenHands appends to a command's output.
_OPENHANDS_TRAILER = re.compile(
    r"""\n?\[(?:
      Python\ [Ii]nterpreter:[ ]
    | The\ command\ completed
    | Current\ working\ dir
    | Command\ finished
    )""",
    re.VERBOSE,
)
_OPENHANDS_TIMEOUT = re.compile(r"\[The command (?:timed out|has no new output)|\[Command timed out")


def _between(text: str, tag: str) -> str | None:
    """Return the text from the first `<tag>` to the last `</tag>`, or None if they are missing."""
    opening = f"<{tag}>"
    start = text.find(opening)
    end = text.rfind(f"</{tag}>")
    if not 0 <= start < end:
        return None
    return text[start + len(opening) : end].removeprefix("\n")


def _keep_ends(step: Step, head: Any, tail: Any) -> None:
    step.result = f"{as_text(head)}\n[...]\n{as_text(tail)}"
    step.clipped = True


def returncode_tags(step: Step, text: str, anywhere: bool = False) -> bool:
    """Read mini-swe-agent's `<returncode>` and `<output>`. Its own logs may put other text before them."""
    header = _RETURN_CODE.search(text) if anywhere else _RETURN_CODE.match(text)
    timed_out = bool(_TAGGED_TIMEOUT.match(text))
    if not (header or timed_out or anywhere):
        return False
    if header:
        step.exit_code = int(header[2])
    step.timed_out = timed_out or bool(header and "timed out" in (header[1] or ""))
    output_start = text.find("<output>")
    is_clipped = "<output_head>" in (text if output_start < 0 else text[:output_start])
    if is_clipped and (head := _between(text, "output_head")) is not None:
        _keep_ends(step, head, _between(text, "output_tail"))
    elif (output := _between(text, "output")) is not None:
        step.result = output
    return True


def json_fields(step: Step, text: str) -> bool:
    """Read a JSON object that holds an exit code and an output, such as mini-swe-agent's or Codex's."""
    fields = json_object(text)
    if not fields:
        return False
    codes = [fields[key] for key in _CODE_KEYS if key in fields]
    codex_code = as_int(dig(fields, "metadata", "exit_code"))
    if (not codes and codex_code is None) or not any(key in fields for key in _OUTPUT_KEYS):
        return False
    step.exit_code = as_int(codes[0]) if codes else codex_code
    step.timed_out = codex_code == _TIMEOUT_CODE or "timed out" in as_text(fields.get("exception_info"))
    if fields.get("output_head") is not None:
        _keep_ends(step, fields["output_head"], fields.get("output_tail"))
    else:
        step.result = join_texts(fields.get(key) for key in (*_OUTPUT_KEYS, "error"))
    if codex_code is not None:
        step.clipped = bool(_CODEX_TRUNCATED.search(text))
        step.seconds = as_float(dig(fields, "metadata", "duration_seconds"))
    return True


def _codex_header(step: Step, text: str) -> bool:
    header = _CODEX_HEADER.match(text)
    if not header:
        return False
    step.result = text[header.end() :]
    if code := _CODEX_CODE.search(header[0]):  # A command that is still running has none.
        step.exit_code = int(code[1])
    step.timed_out = step.exit_code == _TIMEOUT_CODE
    step.clipped = bool(_CODEX_TRUNCATED.search(text))
    return True


def _claude_header(step: Step, text: str) -> bool:
    """Read Claude Code's `Exit code 1`. It writes that only for a failure, so a success printed those words itself."""
    may_have_failed = step.is_error or (step.is_error is None and step.tool in ("Bash", "PowerShell"))
    header = _CLAUDE_CODE.match(text) if may_have_failed else None
    if not header or int(header[1]) == 0:
        return False
    step.result = text[header.end() :]
    step.exit_code = int(header[1])
    step.timed_out = step.timed_out or "Command timed out" in text[:_REACH]
    return True


def _cline_header(step: Step, text: str) -> bool:
    header = _CLINE_HEADER.match(text) if step.tool == "execute_command" else None
    if not header:
        return False
    step.result = text[header.end() :]
    if code := _CLINE_CODE.search(header[0]):
        step.exit_code = int(code[1])
    return True


def _gemini_block(step: Step, text: str) -> bool:
    """Read Gemini CLI's block of named lines. Its later versions leave out the command, and an exit code of 0."""
    if not text.startswith(("Command: ", "Output: ")):
        return False
    ending = _GEMINI_ENDING.search(text, max(len(text) - _REACH, 0))
    if not ending:
        return False
    opening = _GEMINI_OUTPUT.search(text) if text.startswith("Command: ") else None
    body = text[opening.end() if opening else 0 : ending.start()]
    if opening and opening[0].endswith("Stdout: "):
        streams = body.rsplit("\nStderr: ", 1)
    else:
        streams = [body if opening else body.removeprefix("Output: ")]
    step.result = join_texts(part for part in (*streams, ending[1]) if part not in ("(empty)", "(none)"))
    if ending[2]:
        step.exit_code = int(ending[2])
    elif not any(name in ending[0] for name in ("Exit Code:", "Signal:", "Error:")):
        step.exit_code = 0
    return True


def _closing_code(step: Step, text: str) -> bool:
    """Read the paragraph `Command exited with code 1`, with which pi and its relatives end a failure's output."""
    ending = _CLOSING_CODE.search(text, max(len(text) - _REACH, 0))
    if not ending:
        return False
    step.result = text[: ending.start()]
    step.exit_code = int(ending[1])
    return True


def _without_echo(output: str, arguments: str) -> str:
    """Return an output without its first line, if that is only the terminal's echo of the command."""
    first_line, _, rest = output.partition("\r\n")
    opening_as_json = first_line[:_ECHO_LENGTH].replace('"', '\\"')
    is_echo = first_line and opening_as_json in arguments[:_ARGUMENTS_OPENING]
    return rest if is_echo else output


def _openhands_trailer(step: Step, text: str) -> bool:
    start = max(len(text) - _REACH, 0)
    # Under another tool's name, the notes count only if they end the result.
    if step.tool != "execute_bash" and not text.rstrip().endswith("]"):
        return False
    if codes := _OPENHANDS_CODE.findall(text, start):
        step.timed_out = int(codes[-1]) == _STILL_RUNNING
        step.exit_code = None if step.timed_out else int(codes[-1])
    if _OPENHANDS_TIMEOUT.search(text, start):
        step.timed_out = True
    trailer = _OPENHANDS_TRAILER.search(text, start)
    output = text[: trailer.start()] if trailer else text
    step.result = _without_echo(output, step.arguments) if step.tool == "execute_bash" else output
    return bool(trailer)


_WRAPPERS = (
    returncode_tags,
    json_fields,
    _codex_header,
    _claude_header,
    _cline_header,
    _gemini_block,
    _closing_code,
    _openhands_trailer,
)


def json_object(text: str) -> dict[str, Any]:
    """Return the JSON object that a text is. Any other text gives an empty one."""
    if not text.startswith("{"):
        return {}
    try:
        return dict(orjson.loads(text))
    except orjson.JSONDecodeError:  # It only looks like JSON, or the logger cut it, so the text is kept as it is.
        return {}


def _without_envelope(text: str) -> str:
    """Return the content of Hermes' `{"tool_call_id": ..., "name": ..., "content": ...}`, or else the text."""
    fields = json_object(text)
    is_envelope = fields.keys() - {"tool_call_id"} == {"name", "content"}
    return as_text(fields["content"]) if is_envelope else text


def without_label(text: str) -> str:
    """Return a result without the label or the tag that only says that it is a result."""
    if label := _LABEL.match(text):
        output = text[label.end() :]
        is_clines = label[0].startswith("[") and output.rstrip().endswith("</environment_details>")
        return output.rpartition("<environment_details>")[0].removesuffix("\n") if is_clines else output
    tag = _RESPONSE_TAG.match(text)
    if tag and text.rstrip().endswith(f"</{tag[1]}>"):
        return _without_envelope(text.rstrip()[tag.end() :].removesuffix(f"</{tag[1]}>").removesuffix("\n"))
    return text


def separate_results(text: str) -> list[str]:
    """Return each `<tool_response>` of a message that answers several calls, or else the message alone."""
    return _BETWEEN_RESPONSES.split(text) if _RESPONSE_TAG.match(text) else [text]


def shell_state(text: str) -> re.Match[str] | None:
    """Find the prompt with which SWE-agent ends a message. The match captures the shell's folder."""
    if "bash-$" not in text[-_REACH:]:  # This shortcut serves the results of all other scaffolds.
        return None
    return _SHELL_STATE.search(text, max(len(text) - _STATE_REACH, 0))


def unwrap(step: Step) -> str:
    """Strip the wrapping from a step's result, and note how the call ended. Return the shell's folder, if it is named.

    Set `step.is_error` first, where the log has it. Call this once: an output may itself look like a wrapper.
    """
    if not step.result:
        return ""
    text = without_label(step.result)
    end = text[-_STATE_REACH:]
    folder = ""
    if state := shell_state(text):
        text = text[: state.start()]
        folder = state[1]
    step.result = "" if text.strip() == _NO_OUTPUT else text
    if _RUNS_PROGRAMS.search(step.tool):
        wrapper = next((wrapper for wrapper in _WRAPPERS if wrapper(step, step.result or "")), None)
        is_openhands = wrapper is _openhands_trailer or step.tool == "execute_bash"
        if is_openhands and (named := _OPENHANDS_FOLDER.search(end[-_REACH:])):
            folder = named[1] or named[2]
    if "<response clipped>" in end or "Observation truncated" in text:
        step.clipped = True
    return folder


def is_wrapped(text: str) -> bool:
    """Return whether a message has the wrapping of a result, which shows that a scaffold wrote it and no person."""
    probe = Step(0, tool="bash", result=text)
    unwrap(probe)
    return probe.result != text or probe.exit_code is not None
