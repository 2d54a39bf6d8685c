"""Reading the RLlib checkpoint that `base.rllib` names."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from torch import Tensor


def read_checkpoint(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    from ray.rllib.core.rl_module.rl_module import RLModule

    def name(kind: type) -> str:
        return f"{kind.__module__}:{kind.__qualname__}"

    inner = path / "learner_group" / "learner" / "rl_module" / "default_policy"
    module: Any = RLModule.from_checkpoint((inner if inner.is_dir() else path).resolve())
    if module.is_stateful():
        raise ValueError("a recurrent module cannot be a base")
    config, space = module.model_config or {}, module.action_space
    options = dataclasses.asdict(config) if dataclasses.is_dataclass(config) else config  # type: ignore[arg-type]
    description = {
        "rllib": name(type(module)),
        "catalog": name(type(module.catalog)) if module.catalog else None,
        "options": json.loads(json.dumps(options)),
        "observations": list(module.observation_space.shape),
        "actions": int(space.n) if hasattr(space, "n") else space.shape[0],
    }
    return description, module.state_dict()


def is_critic(name: str) -> bool:
    """RLlib leaves the critic out of inference-only checkpoints, and a base needs none."""
    return name.startswith(("vf.", "encoder.critic_encoder."))
