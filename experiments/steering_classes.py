"""From flips and shifts to the gap over the controls, and to one of five classes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from metrics.resampling import ALPHA, MIN_TASKS, RESAMPLES, interval
from trajlab.errors import not_enough
from trajlab.lazy import Floats

LEVER_GAP = 0.30
HIGH_FLIPS = 0.5
FEW_FLIPS = 0.1
SMALL_SHIFT = 0.1  # in log-probability
CLASSES = {
    "pushup lever": (
        f"at a positive alpha the probe flips {100 * LEVER_GAP:.0f} points more of the prompts than each kind of "
        f"control, and more than "
        f"any single one, with a corrected p under {ALPHA}"
    ),
    "pushdown lever": "the same at a negative alpha. A direction can be both",
    "structural fragility": f"no lever, and some kind of control flips {HIGH_FLIPS:.0%} of the prompts",
    "softmax temperature": (
        f"the raw log-probability moves by {SMALL_SHIFT} or more, but never once control tokens or a change of "
        f"temperature are allowed for, and under {FEW_FLIPS:.0%} flip"
    ),
    "template locked": (
        f"the hook fired and alpha passed the residual norm, yet under {FEW_FLIPS:.0%} flip and no log-probability "
        f"moves by {SMALL_SHIFT}"
    ),
}


def _paired_p(probe: Floats, controls: Floats) -> float:
    """Exact, if on each prompt the probe is as likely to flip it as any one of these directions."""
    chances = np.array([1.0])
    for share in (probe + controls.sum(axis=1)) / (1 + controls.shape[1]):
        chances = np.convolve(chances, [1 - share, share])
    return min(1.0, float(chances[int(probe.sum()) :].sum()))


def gap(probe: Floats, families: Mapping[str, Floats], seed: int) -> dict[str, float]:
    """Against the strongest kind of control. `probe` is (prompts,), and each family (prompts, directions).

    The interval resamples the prompts and the control directions. The p-value is the largest over the families.
    """
    if not len(probe):
        return dict.fromkeys(("flip", "control_flip", "best_control_flip", "gap", "gap_low", "gap_high", "p"), np.nan)
    chance, strongest = np.random.default_rng(seed), max(flips.mean() for flips in families.values())
    prompts = chance.multinomial(len(probe), np.full(len(probe), 1 / len(probe)), RESAMPLES) / len(probe)
    resampled = []
    for flips in families.values():
        size = flips.shape[1]
        resampled.append(
            ((prompts @ flips) * chance.multinomial(size, np.full(size, 1 / size), RESAMPLES)).sum(axis=1) / size
        )
    enough = len(probe) >= MIN_TASKS
    low, high = interval(prompts @ probe - np.max(resampled, axis=0)) if enough else (np.nan, np.nan)
    return {
        "flip": probe.mean(),
        "control_flip": strongest,
        "best_control_flip": max(flips.mean(axis=0).max() for flips in families.values()),
        "gap": probe.mean() - strongest,
        "gap_low": low,
        "gap_high": high,
        "p": max(_paired_p(probe, flips) for flips in families.values()) if enough else np.nan,
    }


def classify(doses: Sequence[Mapping[str, Any]], hook_fired: bool) -> str:
    """The first rule of CLASSES that holds, on the flips of the text. `doses` has a row for each alpha."""
    if doses[0]["prompts"] < MIN_TASKS:
        return f"inconclusive ({not_enough(f'{MIN_TASKS} prompts', doses[0]['prompts'])})"
    signs = {
        dose["alpha"] > 0
        for dose in doses
        if dose["text_gap"] >= LEVER_GAP - 1e-9
        and dose["text_p_corrected"] < ALPHA
        and dose["text_flip"] > dose["text_best_control_flip"]
    }
    if signs:
        return " and ".join(name for sign, name in ((True, "pushup lever"), (False, "pushdown lever")) if sign in signs)
    if any(dose["text_control_flip"] >= HIGH_FLIPS for dose in doses):
        return "structural fragility"
    moved = [dose for dose in doses if abs(dose["raw_shift"]) >= SMALL_SHIFT]
    if all(dose["text_flip"] < FEW_FLIPS for dose in doses):
        if moved and all(
            min(abs(dose["normalised_shift"]), abs(dose["untempered_shift"])) < SMALL_SHIFT for dose in moved
        ):
            return "softmax temperature"
        passed_norm = any(abs(dose["alpha_in_norms"]) >= 1 for dose in doses)
        if not moved and hook_fired and passed_norm and all(dose["text_control_flip"] < FEW_FLIPS for dose in doses):
            return "template locked"
    return "inconclusive"
