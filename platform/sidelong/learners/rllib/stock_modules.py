"""`ExpertModule` with what APPO, DQN and SAC ask of a module besides. PPO needs nothing more.

Target networks and SAC's critics only aid training. They never enter the agent.
"""

from typing import Any

import torch
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.algorithms.sac.torch.default_sac_torch_rl_module import DefaultSACTorchRLModule
from ray.rllib.core import Columns
from ray.rllib.core.distribution.torch.torch_distribution import TorchSquashedGaussian
from ray.rllib.core.models.base import ENCODER_OUT
from ray.rllib.core.rl_module.apis import TARGET_NETWORK_ACTION_DIST_INPUTS, TargetNetworkAPI
from ray.rllib.utils.schedules.scheduler import Scheduler
from torch import Tensor, nn

from sidelong.learners.rllib.module import ExpertModule
from sidelong.models.distributions import ActionValues, Squashed
from sidelong.models.inputs import Floats
from sidelong.models.model import Model
from sidelong.models.network import new_network
from sidelong.models.normaliser import Normaliser
from sidelong.models.weights import call_with, trainable
from sidelong.shapes import Shape

CRITIC_WIDTH = 128


class _WithTarget(ExpertModule, TargetNetworkAPI):
    """The target network is the expert under a lagging copy of its trainable weights.

    Frozen weights, masks and statistics are thus shared, and RLlib's averaging never touches them.
    """

    def make_target_networks(self) -> None:
        weights = trainable(self.model).values()
        self.target = nn.ParameterList(weight.detach().clone() for weight in weights).requires_grad_(False)

    def get_target_network_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(nn.ParameterList(trainable(self.model).values()), self.target)]

    @torch.no_grad()
    def target_outputs(self, observations: Tensor) -> Tensor:
        weights = dict(zip(trainable(self.model), self.target, strict=True))
        self.model.eval()
        outputs = call_with(self.model, weights, lambda: self.model(observations))
        self.model.train(self.training)
        return outputs


class APPOModule(_WithTarget):
    def forward_target(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        outputs = self.target_outputs(batch[Columns.OBS])
        return {TARGET_NETWORK_ACTION_DIST_INPUTS: self.distribution.parameters(outputs)}


class DQNModule(_WithTarget, DefaultDQNTorchRLModule):
    """RLlib's ε-greedy acting and training pass, on the expert's outputs as a duelling network's."""

    distribution: ActionValues

    _forward_inference = DefaultDQNTorchRLModule._forward_inference
    _forward_exploration = DefaultDQNTorchRLModule._forward_exploration
    _forward_train = DefaultDQNTorchRLModule._forward_train

    def setup(self) -> None:
        super().setup()
        self.uses_double_q, self.num_atoms = self.model_config["double_q"], 1
        self.epsilon_schedule = Scheduler(self.model_config["epsilon"], framework="torch")

    def get_non_inference_attributes(self) -> list[str]:
        return ["target"]

    def compute_q_values(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        values = self.distribution.q_values(self.model(batch[Columns.OBS]))
        # RLlib never explores an action whose value is exactly 0, and fails if all are.
        return {QF_PREDS: values + torch.finfo(values.dtype).tiny}

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {QF_PREDS: self.distribution.q_values(self.target_outputs(batch[Columns.OBS]))}


class _ActorEncoder(nn.Module):
    """The expert in the place of SAC's policy encoder. It gives the Gaussian's moments, so needs no head."""

    def __init__(self, model: Model, distribution: Squashed) -> None:
        super().__init__()
        self.model, self.distribution = model, distribution

    def forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        moments = self.distribution.moments(self.model(batch[Columns.OBS]))
        return {ENCODER_OUT: torch.cat(moments, 1)}


class _CriticEncoder(nn.Module):
    """Observations [B, ...] and actions [B, N] -> features [B, CRITIC_WIDTH]."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        inputs = shape.inputs
        self.observed: nn.Module
        if inputs.kind == "vector" and all(part.kind == "vector" for part in inputs.parts):
            normaliser = Normaliser(torch.Size(inputs.shape)) if shape.normalised else nn.Identity()
            self.observed, features = nn.Sequential(Floats(inputs), normaliser), inputs.size
        else:
            network = new_network(shape)
            self.observed, features = network.encoder, network.head.features
        self.layers = nn.Sequential(
            nn.Linear(features + shape.size, CRITIC_WIDTH),
            nn.ReLU(),
            nn.Linear(CRITIC_WIDTH, CRITIC_WIDTH),
            nn.ReLU(),
        )

    def forward(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        features = self.observed(batch[Columns.OBS])
        return {ENCODER_OUT: self.layers(torch.cat([features, batch[Columns.ACTIONS]], 1))}


class SACModule(ExpertModule, DefaultSACTorchRLModule):
    """RLlib's SAC module with the expert as its actor. Its actions run from −1 to 1."""

    distribution: Squashed

    _forward_inference = DefaultSACTorchRLModule._forward_inference
    _forward_exploration = DefaultSACTorchRLModule._forward_exploration
    _forward_train = DefaultSACTorchRLModule._forward_train

    def setup(self) -> None:
        super().setup()
        shape: Shape = self.model_config["shape"]
        self.action_dist_cls = TorchSquashedGaussian
        self.pi = nn.Identity()
        self.twin_q = self.model_config["twin_q"]
        self.qf_encoder, self.qf = _CriticEncoder(shape), nn.Linear(CRITIC_WIDTH, 1)
        if self.twin_q:
            self.qf_twin_encoder, self.qf_twin = _CriticEncoder(shape), nn.Linear(CRITIC_WIDTH, 1)

    @property
    def pi_encoder(self) -> nn.Module:
        return _ActorEncoder(self.model, self.distribution)

    def critics(self) -> list[_CriticEncoder]:
        return [self.qf_encoder, self.qf_twin_encoder] if self.twin_q else [self.qf_encoder]
