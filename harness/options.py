"""The options that choose a model, shared by the stages that run one. Importing this loads no torch."""

import argparse
from importlib.util import find_spec

from trajlab.errors import UserError

DEFAULT_MODEL = "Qwen/Qwen3.6-27B"


def layer_list(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of layers like 11,23,31")
    return sorted({int(part) for part in text.split(",")})


def add_model_arguments(parser: argparse.ArgumentParser, default: str | None = DEFAULT_MODEL) -> None:
    parser.add_argument(
        "--model", default=default, help=f"a causal chat model's name or folder; default: {default or 'the probed one'}"
    )
    parser.add_argument("--device", help="cuda, cuda:1, cpu, ...; default: cuda if there is one")
    parser.add_argument(
        "--dtype", choices=("bfloat16", "float16", "float32"), help="default: bfloat16 on a GPU, else float32"
    )


def add_capture_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--layers", type=layer_list, metavar="11,23", help="from 0; default: at the depths of 11,23,31,43,55 in 64"
    )
    parser.add_argument("--no-thinking", action="store_true", help="turn the template's thinking mode off")


def require_extra() -> None:
    if missing := [name for name in ("torch", "transformers", "safetensors", "pexpect") if not find_spec(name)]:
        raise UserError(
            f"this stage needs {missing[0]}: run it through ./run.sh --stages, or pip install -r requirements.txt"
        )
