"""Bring the quick stages up to date again and again, until Ctrl-C."""

import argparse
import time

from trajlab.parallel import hire
from trajlab.runner import run_quietly

PAUSE_SECONDS = 2.0


def watch(args: argparse.Namespace) -> None:
    args.quick = True
    with hire(args.workers, args.scheduler, args.out):
        while True:
            for job in run_quietly(args):
                if not job.reused:
                    print(f"{job.stage.name:<18} {job.remark}", flush=True)
            time.sleep(PAUSE_SECONDS)
