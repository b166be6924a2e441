"""LightGBM's wheels leave out OpenMP, a system library that slim Linux images and new Macs lack."""

import shutil
import subprocess
import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from trajlab.errors import UserError

_LOAD = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
# A Linux system is known by its package manager.
_LINUX_COMMANDS = {
    "apt-get": "apt-get install libgomp1",
    "dnf": "dnf install libgomp",
    "microdnf": "microdnf install libgomp",
    "yum": "yum install libgomp",
    "zypper": "zypper install libgomp1",
    "apk": "apk add libgomp",
}


def _how_to_install() -> str:
    if sys.platform == "darwin":
        return "run `brew install libomp`"
    for manager, command in _LINUX_COMMANDS.items():
        if shutil.which(manager):
            return f"run `{command}` as root"
    return "install your system's libgomp package"


def _compiled_part_loads() -> bool:
    """Return whether the shared library in LightGBM's wheel loads. This takes a small part of the import's time."""
    package = find_spec("lightgbm")
    if package is None or package.origin is None:
        return False
    name = "lib_lightgbm.dylib" if sys.platform == "darwin" else "lib_lightgbm.so"
    library = Path(package.origin).parent / "lib" / name
    # Another process tries it, because LightGBM takes care to load the library only after scikit-learn's own OpenMP.
    trial = subprocess.run([sys.executable, "-I", "-S", "-c", _LOAD, library], capture_output=True, check=False)
    return trial.returncode == 0


@cache
def check_lightgbm() -> None:
    """Stop with a line that says what to install, if LightGBM cannot be loaded on this machine."""
    if _compiled_part_loads():
        return
    # Only the import can refuse a machine. Another build may keep the library elsewhere, or bring its own OpenMP.
    try:
        import_module("lightgbm")
    except (OSError, ImportError) as error:
        cause = " ".join(str(error).split())
        if "libgomp" in cause or "libomp" in cause:
            problem = f"LightGBM needs the OpenMP library, which it cannot load on this machine: {_how_to_install()}"
        else:
            problem = f"LightGBM cannot be loaded ({cause}): install it again with pip"
        raise UserError(f"{problem} (`trajlab --quick` works without it)") from error
