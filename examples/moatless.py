"""A reader for the trajectories of Moatless Tools (github.com/aorwall/moatless-tools).

trajlab DATA/moatless --parser examples/moatless.py
"""

import json
from pathlib import Path

from data.readers.transcript import Call, Transcript

# What its tools do, in the words of a --tools file.
TOOLS = {
    "SearchCode": "search",
    "IdentifyCode": {"kind": "view", "path": "files"},
    "EditCode": {"kind": "edit", "path": "files"},
    "DecideRelevance": "think",
    "PlanToCode": "think",
    "ClarifyCodeChange": "think",
}


def parse(path: Path) -> Transcript | None:
    """Called for every file. None leaves the file to the built-in readers, which take the reports."""
    if path.parent.name != "trajs":
        return None
    log = json.loads(path.read_bytes())
    info, transitions = log["info"], log["transitions"]
    model = path.parent.parent.name  # the logs spell one model in two ways, which would make two systems
    transcript = Transcript(info.get("instance_id", path.stem), "moatless", model)
    transcript.say("user", log["initial_message"], None)
    for position, move in enumerate(transitions):
        for reply in move.get("actions", []):
            arguments = dict(reply["action"])
            thought = arguments.pop("thoughts", None) or arguments.pop("scratch_pad", "")
            files = [span["file_path"] for span in arguments.get("identified_spans") or []]
            arguments["files"] = files or move["state"].get("file_path")
            step = transcript.turn(thought, position, [Call(move["name"], arguments)])[0]
            transcript.answer(step, reply.get("retry_message") or reply.get("output"), position)
            step.is_error, step.cost = "retry_message" in reply, reply.get("completion_cost")
    transcript.run.patch = info.get("submission") or ""
    transcript.run.exit_status = "error" if "error" in info else info.get("status", "")
    return transcript
