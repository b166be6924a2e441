"""A user's own reader, loaded from the file that `--parser` names. docs/formats.md describes it."""

import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

from trajlab.errors import UserError
from trajlab.files import digest


@cache
def _load(file: Path, version: str) -> ModuleType:
    spec = importlib.util.spec_from_loader(f"trajlab_user_parser_{version}", loader=None)
    assert spec is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:  # for the modules beside it; last, so that they hide none of ours
        sys.path.append(str(file.parent))
    exec(compile(file.read_bytes(), file, "exec"), vars(module))
    return module


def load_parser(file: Path) -> ModuleType:
    try:
        module = _load(file, digest(file.read_bytes()))
    except Exception as error:
        raise UserError(
            f"cannot load the parser {file} ({type(error).__name__}: {error}): mend it, or check --parser"
        ) from error
    if not any(callable(getattr(module, name, None)) for name in ("parse", "parse_custom")):
        raise UserError(f"{file} must define parse(path) or parse_custom(path): see docs/formats.md")
    return module


def reads_whole_paths(file: Path | None) -> bool:
    return file is not None and not hasattr(load_parser(file), "parse")
