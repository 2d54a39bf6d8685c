"""Reading the RLlib checkpoint that `base.rllib` names, as a description and weights for `Policy`.

A policy is more than its module: RLlib's connectors change what goes in and what comes out. Each is
either described, or refused by name.
"""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import Tensor

from sidelong.errors import SidelongError

_MODULE = "learner_group/learner/rl_module/default_policy"
_CLASS_FILE = "class_and_ctor_args.pkl"
_PLAIN_CONNECTORS = {
    *("AddObservationsFromEpisodesToBatch", "AddTimeDimToBatchAndZeroPad", "AddStatesFromEpisodesToBatch"),
    *("BatchIndividualItems", "NumpyToTensor", "GetActions", "TensorToNumpy", "UnBatchToIndividualItems"),
    *("RemoveSingleTsTimeRankFromBatch", "ListifyDataForVectorEnv"),
}
"""These only move data between episodes, batches and tensors."""
_OUTPUTS = {
    "TorchCategorical": "stochastic",
    "TorchDiagGaussian": "stochastic",
    "TorchSquashedGaussian": "squashed",
}


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """`path` is the checkpoint of an Algorithm, or of an RLModule on its own or inside one."""
    from ray.rllib.core.rl_module.apis import InferenceOnlyAPI

    path = path.resolve()
    module = _restore_module(path / _MODULE if (path / _MODULE).is_dir() else path)
    config = module.model_config or {}
    options = dataclasses.asdict(config) if dataclasses.is_dataclass(config) else config  # type: ignore[arg-type]
    description = {
        "rllib": _import_path(type(module)),
        "catalog": _import_path(type(module.catalog)) if module.catalog else None,
        "options": json.loads(json.dumps(options)),
        "inference_only": bool(module.inference_only) or isinstance(module, InferenceOnlyAPI),
        **_describe_spaces(module),
        "outputs": _describe_outputs(module),
        "normalize_actions": True,  # RLlib's default, which stands if the checkpoint has no connectors.
    }
    for connector in _connectors(path):
        description |= _describe_connector(connector, description)
    weights = module.state_dict()
    return description, {name: weights[name] for name in module.get_state(inference_only=True)}


def _import_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"


def _restore_module(folder: Path) -> Any:
    from ray.rllib.core.rl_module.rl_module import RLModule
    from ray.rllib.core.rl_module.torch import TorchRLModule

    if (folder / "policies").is_dir() or (folder / "policy_state.pkl").exists():
        raise SidelongError("it is a checkpoint of RLlib's old API stack, which has no RLModule.")
    if (folder / _MODULE).parent.is_dir():
        raise SidelongError(
            "it holds several agents' modules. Name one folder in learner_group/learner/rl_module."
        )
    if not (folder / _CLASS_FILE).exists():
        raise SidelongError(f"{folder.name} is not an RLlib checkpoint: it has no {_CLASS_FILE}.")
    module = RLModule.from_checkpoint(folder)
    if not isinstance(module, TorchRLModule):
        raise SidelongError(
            f"a {type(module).__name__} cannot be a base. Name the folder of one torch RLModule."
        )
    if module.is_stateful():
        raise SidelongError("a recurrent module cannot be a base. For Sidelong's exports, use `start_from`.")

    def refuse_misfits(_: Any, keys: Any) -> None:
        """RLlib loads what it can of a checkpoint, and leaves the other weights random."""
        acting = module.get_state(inference_only=True).keys()
        spare = tuple(getattr(module, "get_non_inference_attributes", list)())
        lacking = [name for name in keys.missing_keys if name in acting]
        left_over = [name for name in keys.unexpected_keys if not name.startswith(spare)]
        if misfits := lacking + left_over:
            raise SidelongError(
                f"its weights do not fit {type(module).__name__}, at {', '.join(misfits[:3])}"
            )

    with module.register_load_state_dict_post_hook(refuse_misfits):
        module.restore_from_path(folder)
    return module


def _describe_spaces(module: Any) -> dict[str, Any]:
    observations, actions = module.observation_space, module.action_space
    if not isinstance(observations, spaces.Box):
        raise SidelongError(
            f"its module reads {observations}, and a base must read one array. "
            "Train it behind RLlib's FlattenObservations connector."
        )
    described: dict[str, Any] = {"observations": list(observations.shape)}
    if isinstance(actions, spaces.Discrete):
        return described | {"actions": int(actions.n), "action_kind": "discrete"}
    if not (isinstance(actions, spaces.Box) and np.issubdtype(actions.dtype, np.floating)):
        raise SidelongError(f"its actions are {actions}, and must be Discrete or a Box of floats.")
    described |= {"actions": actions.low.size, "action_kind": "continuous"}
    if actions.is_bounded():  # RLlib rescales no action unless all have bounds.
        described["action_limits"] = [actions.low.ravel().tolist(), actions.high.ravel().tolist()]
    return described


def _describe_outputs(module: Any) -> str:
    """What the module's outputs stand for, in the words of `Shape.policy`."""
    from ray.rllib.algorithms.dqn.default_dqn_rl_module import DefaultDQNRLModule

    if isinstance(module, DefaultDQNRLModule):
        return "q-values"
    name = module.get_inference_action_dist_cls().__name__
    if name not in _OUTPUTS:
        raise SidelongError(f"its actions follow {name}. A base's must follow one of {', '.join(_OUTPUTS)}.")
    return _OUTPUTS[name]


def _connectors(path: Path) -> list[Any]:
    """Those of the Algorithm whose checkpoint this is, or is a part of."""
    from ray.rllib.connectors.connector_pipeline_v2 import ConnectorPipelineV2

    root = next(
        (inner.parent for inner in path.parents if inner.name in ("learner_group", "env_runner")), path
    )
    folders = [
        place / pipeline
        for place in (root / "env_runner", root)
        for pipeline in ("env_to_module_connector", "module_to_env_connector")
        if (place / pipeline).is_dir()
    ]
    return [each for folder in folders for each in ConnectorPipelineV2.from_checkpoint(folder).connectors]


def _describe_connector(connector: Any, so_far: dict[str, Any]) -> dict[str, Any]:
    name, given = type(connector).__name__, connector.input_observation_space
    if name in _PLAIN_CONNECTORS:
        return {}
    if name == "NormalizeAndClipActions":
        return {"normalize_actions": connector.normalize_actions}
    if name == "FlattenObservations":  # It lays out and one-hot encodes entries as Sidelong does.
        return {"flattens": list(given.shape)} if isinstance(given, spaces.Box) else {}
    if name == "MeanStdFilter" and isinstance(given, spaces.Box) and "filter" not in so_far:
        return {"filter": _describe_filter(connector)}
    raise SidelongError(
        f"it was trained behind the connector {name}. "
        "A base can keep only FlattenObservations, and one MeanStdFilter on an array."
    )


def _describe_filter(connector: Any) -> dict[str, Any]:
    from ray.rllib.utils.filter import RunningStat
    from ray.rllib.utils.numpy import SMALL_NUMBER

    (state,) = connector.get_state().values()
    statistics = RunningStat.from_state(state["running_stats"][0])
    return {
        "shift": statistics.mean.ravel().tolist() if state["de_mean_to_zero"] else 0.0,
        "divisor": (statistics.std.ravel() + SMALL_NUMBER).tolist() if state["de_std_to_one"] else 1.0,
        "clip": state["clip_by_value"],
    }
