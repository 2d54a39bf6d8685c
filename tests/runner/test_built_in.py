"""Every built-in experiment runs, at a tiny budget."""

import pytest

from sidelong.config import reader
from sidelong.locations import built_in_experiments
from sidelong.plan import spec
from support import train

FILES = {name: reader.read(path) for name, path in built_in_experiments().items() if "rllib" not in name}


def on_digits(value):
    if isinstance(value, dict):
        return {key: "digits" if key == "dataset" else on_digits(item) for key, item in value.items()}
    return [on_digits(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", [name for name, document in FILES.items() if "experiments" not in document])
def test_experiment(name, local_ray):
    (experiment,) = spec.load(name)[1]
    tiny = {"seeds": 1, "steps": 64, "network.options.width": 16}
    if experiment.variants[0].settings.domain == "rl":
        tiny = {
            "seeds": 1,
            "steps": 32,
            "evaluation.episodes": 2,
            "evaluation.cut_at": 2,
            "ppo.envs": 4,
            "ppo.horizon": 8,
            "ppo.minibatch": 32,
            "ppo.epochs": 1,
        }
    elif not experiment.variants[0].settings.network:
        tiny["network.name"] = "mlp"
    results = train(on_digits(FILES[name]), overrides=tiny).results
    assert len(results.headline) == len(experiment.variants)
    assert results.scores.score.between(0, 1).all()


@pytest.mark.parametrize("name", [name for name, document in FILES.items() if "experiments" in document])
def test_suite(name):
    assert [experiment.name for experiment in spec.load(name)[1]] == FILES[name]["experiments"]
