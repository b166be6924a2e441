"""mini-swe-agent's `.traj.json`. Version 1 writes commands in blocks of code, and version 2 makes tool calls."""

from collections.abc import Iterator, Sequence
from typing import Any

from data.files.json_values import Entry
from data.readers.executed_calls import is_complaint
from data.readers.text_calls import bash_blocks
from data.readers.transcript import Call, Transcript, charge, function_calls, reasoning_and_text
from data.readers.values import as_float, as_int, as_text, dig, has_keys, id_from_name, join_texts, settings_of
from data.readers.wrapped_results import json_fields, returncode_tags
from data.record import Step

# The first result follows the system prompt, the task and the first reply.
_FIRST_RESULT = 3


def recognises(value: Any) -> bool:
    if isinstance(value, list):  # The earliest files hold only the messages.
        return as_text(dig(value, _FIRST_RESULT, "content")).startswith("<returncode>") and has_keys(value[0], "role")
    if not has_keys(value, "messages"):
        return False
    names_its_format = as_text(value.get("trajectory_format")).startswith("mini-swe-agent")
    return names_its_format or bool(dig(value, "info", "mini_version"))


def _unwrap(step: Step, extra: Any) -> None:
    """Keep the output that the model saw, without the template around it, and read how the command ended."""
    text = step.result or ""
    if not json_fields(step, text):
        returncode_tags(step, text, anywhere=True)
    if not isinstance(extra, dict):
        return
    if "returncode" in extra:
        step.exit_code = as_int(extra["returncode"])
    if "timed out" in as_text(extra.get("exception_info")):
        step.timed_out = True


def _add_reply(transcript: Transcript, message: Any, position: int, following: Any) -> None:
    """Add a model's message. The message that follows it shows whether the scaffold ran it."""
    text = as_text(message.get("content"))
    extra = message.get("extra") or {}
    thought = reasoning_and_text(message) if message.get("reasoning_content") else text
    calls = function_calls(message)
    rejected = False
    if not calls:
        prose, written_calls = bash_blocks(text)
        commands = [action["command"] for action in extra.get("actions") or []]
        commands = commands or [call.arguments for call in written_calls]
        answer = as_text(dig(following, "content"))
        ran = answer.startswith("<returncode>") or bool(extra.get("actions"))
        # Version 1 runs a reply only if it holds exactly one command, but stores it either way.
        rejected = is_complaint(answer) or not (ran or len(commands) == 1)
        if not rejected:
            calls = [Call("bash", command.strip()) for command in commands]
            reasoning = thought.removesuffix(text)
            thought = (reasoning + prose).strip()
    steps = transcript.turn(text, position, calls, thought)
    steps[0].executed = not rejected
    charge(steps[0], dig(extra, "response", "usage"), extra.get("cost"))
    transcript.clock(extra.get("timestamp") or message.get("timestamp"), steps[0])


def _from_responses(message: Any) -> Any:
    """Return an item of OpenAI's Responses API as a chat message."""
    if message.get("type") == "function_call_output":
        return {
            "role": "tool",
            "tool_call_id": message["call_id"],
            "content": message["output"],
            "extra": message.get("extra"),
        }
    items = message["output"]
    calls = [{"id": item.get("call_id"), "function": item} for item in items if item["type"] == "function_call"]
    text = join_texts(item.get("content") or item.get("summary") or None for item in items)
    extra = (message.get("extra") or {}) | {"response": message}
    return {"role": "assistant", "content": text, "tool_calls": calls, "extra": extra}


def _identity(message: Any) -> tuple[Any, ...]:
    """Return what identifies a message. `extra.response` is left out: it repeats the reply, and is half the file."""
    extra = message.get("extra")
    stamp = extra and (dig(extra, "timestamp") or dig(extra, "response", "id"))
    return message.get("content") or message.get("output"), message.get("tool_calls"), stamp


def _add_messages(transcript: Transcript, messages: Sequence[Any], info: Any) -> None:
    for position, logged in enumerate(messages):
        message = logged if "role" in logged else _from_responses(logged)
        role = message["role"]
        extra = message.get("extra")
        if role == "assistant":
            _add_reply(transcript, message, position, dig(messages, position + 1))
        elif role == "user" and extra and dig(extra, "interrupt_type") == "FormatError":
            transcript.run.dropped_turns += 1
            transcript.say(role, message.get("content"), position)
        else:
            step = transcript.waiting(message.get("tool_call_id")) if role in ("user", "tool") else None
            transcript.answer(step, message.get("content"), position, role)
            if step and step.result != info.get("submission"):  # The submitted patch has no template around it.
                _unwrap(step, extra)
            time = transcript.clock(dig(extra, "timestamp") or message.get("timestamp"))
            # The results of several calls are stamped together, so only a lone call's duration is known.
            if step and step.time and time and time >= step.time and step is transcript.run.steps[-1]:
                step.seconds = time - step.time


def read(entries: Sequence[Entry]) -> Iterator[Transcript]:
    log = entries[0].value if isinstance(entries[0].value, dict) else {"messages": entries[0].value}
    info = log.get("info") or {}
    messages = log["messages"]
    instance_id = log.get("instance_id") or id_from_name(entries[0].file)
    transcript = Transcript(instance_id, "mini-swe-agent", dig(info, "config", "model", "model_name"))
    _add_messages(transcript, messages, info)

    run = transcript.run
    run.exit_status = as_text(info.get("exit_status"))
    if run.exit_status and "submission" in info:
        submission = as_text(info["submission"])  # After a crash, version 1 puts the error's text here.
        is_patch = run.exit_status == "Submitted" or "diff --git" in submission
        run.patch = submission if is_patch else ""
    run.cost = as_float(dig(info, "model_stats", "instance_cost"))
    transcript.states(turns=dig(info, "model_stats", "api_calls") or None)
    run.root = as_text(dig(info, "config", "environment", "cwd"))
    run.settings = settings_of(info.get("config"))
    run.settings.update(settings_of({"version": info.get("mini_version")}))
    transcript.evidence = [info, list(map(_identity, messages))]
    yield transcript
