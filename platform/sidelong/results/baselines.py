"""The `scratch` variant that forward transfer is measured against."""

from collections.abc import Mapping, Sequence
from typing import Any

from sidelong.results.metrics import Baseline
from sidelong.results.trials import StoredTrial, Variant, is_rl

_MAY_DIFFER = (
    # What is being compared:
    "method",
    "start_from",
    "base",
    # What changes no training curve, beyond rounding and the luck of the draw:
    "identifier",
    "evaluation",
    "threshold",
    "compile",
    "checkpoint_steps",
)
"""Every other setting that `scratch` reads must match: tasks, order, budgets, network and learner."""


def _training_settings(variant: Variant) -> dict[str, Any]:
    settings = {key: value for key, value in variant["settings"].items() if key not in _MAY_DIFFER}
    settings["steps"] = [task.get("steps") or settings.get("steps") for task in settings["tasks"]]
    settings["tasks"] = [task | {"steps": None} for task in settings["tasks"]]
    return settings


def _differences(scratch: Mapping[str, Any], other: Mapping[str, Any]) -> list[str]:
    """The dotted keys in which they differ. A method's own settings are not among those of `scratch`."""
    keys = []
    for key, value in scratch.items():
        if isinstance(value, dict) and isinstance(other.get(key), dict):
            section = dict.fromkeys(other[key]) | value
            keys += [f"{key}.{inner}" for inner in _differences(section, other[key])]
        elif value != other.get(key):
            keys.append(key)
    return keys


class Baselines:
    """Finds each trial's baseline among the finished trials of its run."""

    def __init__(self, variants: Mapping[str, Variant], trials: Sequence[StoredTrial]) -> None:
        self._settings = {name: _training_settings(each) for name, each in variants.items() if is_rl(each)}
        self._scratch_trials: dict[str, dict[int, StoredTrial]] = {
            name: {} for name in self._settings if variants[name]["settings"]["method"] == "scratch"
        }
        for trial in trials:
            if trial.finished and trial.entry.variant in self._scratch_trials:
                self._scratch_trials[trial.entry.variant][trial.entry.seed] = trial

    def of(self, trial: StoredTrial) -> Baseline:
        variant, seed = trial.entry.variant, trial.entry.seed
        if not is_rl(trial.variant):
            return Baseline(why_missing="it compares curves of training return, which only RL has")
        if not self._scratch_trials:
            return Baseline(why_missing="it needs a variant with `method: scratch` in the same experiment")
        if variant in self._scratch_trials:
            return self._first_finished([variant], seed)
        differences = {
            name: _differences(self._settings[name], self._settings[variant]) for name in self._scratch_trials
        }
        if matching := [name for name, keys in differences.items() if not keys]:
            return self._first_finished(matching, seed)
        fewest = min(differences.values(), key=len)
        return Baseline(
            why_missing=f"it needs a variant with `method: scratch` and the same {', '.join(fewest)}"
        )

    def _first_finished(self, scratch_variants: list[str], seed: int) -> Baseline:
        for name in scratch_variants:
            by_seed = self._scratch_trials[name]
            if seed in by_seed:
                return Baseline(by_seed[seed].returns, [trial.returns for trial in by_seed.values()])
        return Baseline(why_missing="the matching `scratch` variant has not finished the same seed")
