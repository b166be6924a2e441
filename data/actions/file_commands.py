"""Commands that move, delete and patch files, and git."""

import posixpath
import re

from data.actions.options import split_arguments
from data.actions.paths import is_litter, is_temporary
from data.actions.workspace import Workspace
from data.record import Action, Kind

_PATCHED = re.compile(
    r"^(?:\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)|\+\+\+ (?:b/)?(\S+))", re.MULTILINE
)
_GIT_VALUED = "-C -c --git-dir --work-tree"
_GIT_REWRITES = frozenset({"cherry-pick", "revert", "merge", "rebase", "am", "pull"})


def patched_paths(patch: str, space: Workspace) -> list[str]:
    """The files of a unified diff, or of the `*** Begin Patch` format."""
    names = [(own or unified).strip() for own, unified in _PATCHED.findall(patch)]
    return list(dict.fromkeys(space.paths(name for name in names if name != "/dev/null")))


def apply_patch(program: str, args: list[str], stdin: str, space: Workspace) -> Action:
    arguments = split_arguments(args, "-p -i -d -o --input")
    if arguments.has("--dry-run", "--check", "--stat"):
        return Action(Kind.HOUSEKEEPING, program)
    named = [*arguments.operands, *arguments.values("-i", "--input")]
    texts = [stdin, *named, *(space.written.get(path, "") for path in space.paths(named))]
    paths = space.paths(arguments.operands[:1]) if program == "patch" else []
    change = "revert" if arguments.has("-R", "--reverse") else "modify"
    return Action(Kind.EDIT, program, paths=paths or patched_paths("\n".join(texts), space), change=change)


def remove(program: str, args: list[str], space: Workspace) -> Action:
    paths = space.paths(split_arguments(args).operands)
    lost = [
        path
        for path in paths
        if not (space.is_own(path) or is_litter(path) or is_temporary(path) or path.startswith("reproduc"))
    ]
    for path in paths:
        space.written.pop(path, None)
    if lost:
        return Action(Kind.EDIT, program, paths=lost, change="delete")
    return Action(Kind.HOUSEKEEPING, program, paths=paths)


def copy_or_move(program: str, args: list[str], space: Workspace) -> Action:
    operands = split_arguments(args).operands
    if len(operands) < 2 or not space.paths(operands[-1:]):
        return Action(Kind.HOUSEKEEPING, program)
    sources, target = space.paths(operands[:-1]), space.path(operands[-1])
    into_folder = len(operands) > 2 or operands[-1].endswith(("/", ".")) or target == "/tmp"
    targets = (
        [posixpath.normpath(f"{target}/{posixpath.basename(source)}") for source in sources]
        if into_folder
        else [target]
    )
    for source, path in zip(sources, targets, strict=False):
        space.write(path, space.written.get(source))
    if program == "mv":
        targets += [source for source in sources if not space.is_own(source)]
    changed = [path for path in targets if not (is_litter(path) or is_temporary(path))]
    if changed:
        return Action(Kind.EDIT, program, paths=changed, change="write")
    return Action(Kind.HOUSEKEEPING, program, paths=targets)  # a backup


def touch(program: str, args: list[str], space: Workspace) -> Action:
    paths = space.paths(split_arguments(args, "-d -t -r -s").operands)
    space.made.update(path for path in paths if path not in space.seen)
    return Action(Kind.EDIT, program, paths=paths, change="write")


def make_folder(program: str, args: list[str], space: Workspace) -> Action:
    paths = space.paths(split_arguments(args, "-m").operands)
    space.made.update(paths)
    return Action(Kind.HOUSEKEEPING, program, paths=paths)


def _restored(subcommand: str, args: list[str]) -> list[str] | None:
    """The files that a git command puts back, or None if it restores none. Empty means all."""
    arguments = split_arguments(args, "-b -B -s --source")
    if subcommand == "restore" and (arguments.has("--worktree", "-W") or not arguments.has("--staged", "-S")):
        return arguments.operands
    if subcommand == "checkout" and "--" in args:
        return args[args.index("--") + 1 :]
    if subcommand == "checkout":  # a file has an extension; a branch or a version tag has none
        return [word for word in arguments.operands if re.search(r"\.[A-Za-z]\w*$|^\.$|/$", word)] or None
    return [] if subcommand == "reset" and arguments.has("--hard") else None


def git(args: list[str], stdin: str, space: Workspace) -> Action:
    subcommand, *rest = split_arguments(args, _GIT_VALUED, stop_at_operand=True).operands or [""]
    operands = split_arguments(rest).operands
    if subcommand in ("apply", "rm", "mv"):
        action = {
            "apply": lambda: apply_patch("git", rest, stdin, space),
            "rm": lambda: remove("git", [] if "--cached" in rest else rest, space),
            "mv": lambda: copy_or_move("mv", rest, space),
        }[subcommand]()
    elif (restored := _restored(subcommand, rest)) is not None:
        action = Action(Kind.EDIT, "git", paths=space.paths(restored), change="revert")
    elif subcommand in _GIT_REWRITES:
        action = Action(Kind.EDIT, "git", change="modify")
    elif subcommand in ("grep", "ls-files", "ls-tree"):
        action = Action(Kind.SEARCH, "git", paths=space.paths(operands[subcommand != "ls-files" :]))
    elif subcommand == "show" and operands and re.fullmatch(r"[^:\s]*:\S+", operands[-1]):
        action = Action(Kind.VIEW, "git", paths=[posixpath.normpath(operands[-1].partition(":")[2])])
    else:
        action = Action(Kind.NETWORK if subcommand in ("clone", "fetch", "push") else Kind.VCS, "git")
    action.command, action.subcommand = "git", subcommand
    return action
