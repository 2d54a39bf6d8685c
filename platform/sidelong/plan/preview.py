"""`--dry-run`: the resolved settings, the trials, and the stages they share."""

from collections import Counter

import yaml

from sidelong.plan.planner import Planner
from sidelong.plan.spec import Experiment
from sidelong.plan.usage import used_settings
from sidelong.privacy import redacted


def preview(experiment: Experiment) -> str:
    trials = Planner(experiment).trials()
    used = {
        key: value
        for trial in trials[: len(experiment.variants)][::-1]
        for key, value in used_settings(trial.settings).items()
    }
    run_settings = experiment.run_settings.model_dump(mode="json", exclude={"name", "description"})
    lines = [f"# {experiment.name}: the settings of its first variant"]
    lines.append(
        yaml.safe_dump(
            used | redacted(run_settings),
            sort_keys=False,
            default_flow_style=None,
            allow_unicode=True,
            width=100,
        )
    )
    if search := experiment.run_settings.search:
        seeds = len(experiment.run_settings.seeds)
        return "\n".join(
            [*lines, f"{search.trials} candidates on validation, then the winner on {seeds} seeds."]
        )
    lines += dict.fromkeys(note for trial in trials for note in trial.curriculum.notes)
    users = Counter(stage.learn for trial in trials for stage in trial.stages)
    numbers = {key: number for number, key in enumerate(users, 1)}
    for trial in trials:
        lines.append(str(trial))
        for task, stage in zip(trial.curriculum.tasks, trial.stages, strict=True):
            backend = f" on {task.backend}" if task.backend else ""
            shared = f", shared by {users[stage.learn]} trials" if users[stage.learn] > 1 else ""
            lines.append(f"  #{numbers[stage.learn]} {task.name}: {task.steps:,} steps{backend}{shared}")
    lines.append(f"\nTrials: {len(trials)}. Stages: {users.total()}, of which to train: {len(users)}.")
    return "\n".join(lines)
