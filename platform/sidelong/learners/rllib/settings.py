"""The settings under `rllib:`, by RLlib's own names. Reading them imports neither torch nor Ray.

RLlib's configs take any key, and ignore many that they define. Only keys that have an effect on our
module are listed here. The defaults are Sidelong's, chosen for its small networks.
"""

from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Discriminator, Field, Tag, ValidationError

from sidelong.config.values import AnyCase, Count, Fraction, Positive, Real, Section, Weight, Whole, key_name
from sidelong.config.variant import Settings
from sidelong.errors import SidelongError
from sidelong.shapes import Shape

_ALIASES = {"lambda": "lambda_", "train_batch_size": "train_batch_size_per_learner"}
_SET_ELSEWHERE = {
    "`tasks`": ("env", "env_config", "observation_space", "action_space"),
    "`seeds`": ("seed",),
    "`resources`": ("num_env_runners", "num_workers", "num_gpus", "num_gpus_per_learner"),
    "`network`": ("model", "model_config", "rl_module_spec", "hiddens", "policy_model_config"),
    "`evaluation`": ("evaluation_interval", "evaluation_duration", "evaluation_config"),
    "what its module and learner need": (
        *("framework", "num_learners", "learner_class", "callbacks", "explore"),
        *("normalize_actions", "clip_actions", "dueling", "num_atoms", "noisy"),
        *("min_time_s_per_iteration", "min_sample_timesteps_per_iteration"),
    ),
}


def _in_order(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    steps = [step for step, _ in points]
    if len(steps) < 2 or steps[0] != 0 or any(before >= after for before, after in pairwise(steps)):
        raise ValueError("a schedule is two or more [step, value] pairs, with steps that rise from 0")
    return points


def _form(value: Any) -> str:
    return "schedule" if isinstance(value, list | tuple) else "number"


Points = Annotated[list[tuple[Whole, Weight]], AfterValidator(_in_order), Tag("schedule")]
Rate = Annotated[Annotated[Positive, Tag("number")] | Points, Discriminator(_form)]
Coefficient = Annotated[Annotated[Weight, Tag("number")] | Points, Discriminator(_form)]
Probability = Annotated[Annotated[Fraction, Tag("number")] | Points, Discriminator(_form)]


class Common(Section):
    gamma: Fraction = 0.98
    grad_clip: Positive | None = 10.0
    grad_clip_by: Annotated[Literal["global_norm", "norm", "value"], AnyCase] = "global_norm"
    num_envs_per_env_runner: Annotated[Count, Field(le=4096)] = 16
    train_batch_size_per_learner: Annotated[Count, Field(ge=2)]

    @classmethod
    def expand(cls, value: Any) -> Any:
        renamed: dict[str, Any] = {}
        for key, item in value.items():
            name = _ALIASES.get(key_name(key), key_name(key))
            for source, names in _SET_ELSEWHERE.items():
                if name in names:
                    raise ValueError(f"leave out {key!r}: Sidelong sets it, from {source}.")
            if name in renamed:
                raise ValueError(f"duplicate key {key!r}")
            renamed[name] = item
        return renamed


class OnPolicy(Common):
    lr: Rate = 2e-3
    grad_clip: Positive | None = 0.5
    num_epochs: Count = 4
    minibatch_size: Annotated[Count, Field(ge=2)] | None = None
    clip_param: Positive = 0.2
    entropy_coeff: Coefficient = 0.003
    vf_loss_coeff: Weight = 0.5
    use_kl_loss: bool = False
    kl_coeff: Weight = 0.2
    kl_target: Positive = 0.01

    def model_post_init(self, _: Any) -> None:
        if self.minibatch_size and self.minibatch_size > self.train_batch_size_per_learner:
            raise ValueError(
                f"minibatch_size ({self.minibatch_size}) is larger than "
                f"train_batch_size_per_learner ({self.train_batch_size_per_learner})"
            )
        if not self.use_kl_loss and {"kl_coeff", "kl_target"} & self.model_fields_set:
            raise ValueError("kl_coeff and kl_target do nothing without `use_kl_loss: true`")


class PPO(OnPolicy):
    train_batch_size_per_learner: Annotated[Count, Field(ge=2)] = 2048
    minibatch_size: Annotated[Count, Field(ge=2)] | None = 256
    shuffle_batch_per_epoch: bool = True
    lambda_: Fraction = 0.95
    vf_clip_param: Positive | None = None
    """None clips nothing."""


class APPO(OnPolicy):
    train_batch_size_per_learner: Annotated[Count, Field(ge=2)] = 512
    rollout_fragment_length: Count = 32
    vtrace_clip_rho_threshold: Positive = 1.0
    vtrace_clip_pg_rho_threshold: Positive = 1.0
    target_network_update_freq: Count = 1
    tau: Annotated[Fraction, Field(gt=0)] = 1.0

    def model_post_init(self, context: Any) -> None:
        super().model_post_init(context)
        if self.minibatch_size and self.minibatch_size % self.rollout_fragment_length:
            raise ValueError(
                f"minibatch_size ({self.minibatch_size}) must be a multiple of "
                f"rollout_fragment_length ({self.rollout_fragment_length})"
            )


class ReplayBuffer(Section):
    type: Literal["EpisodeReplayBuffer", "PrioritizedEpisodeReplayBuffer"] = "EpisodeReplayBuffer"
    capacity: Count = 100_000
    alpha: Annotated[Fraction, Field(gt=0)] = 0.6
    beta: Fraction = 0.4

    def model_post_init(self, _: Any) -> None:
        if self.type == "EpisodeReplayBuffer" and {"alpha", "beta"} & self.model_fields_set:
            raise ValueError("alpha and beta are for PrioritizedEpisodeReplayBuffer")


class OffPolicy(Common):
    num_envs_per_env_runner: Annotated[Count, Field(le=4096)] = 4
    train_batch_size_per_learner: Annotated[Count, Field(ge=2)] = 64
    rollout_fragment_length: Count = 8
    n_step: Count = 1
    training_intensity: Positive = 8.0
    num_steps_sampled_before_learning_starts: Whole | None = None
    """None is 1,000, or a quarter of the steps if that is fewer."""
    replay_buffer_config: ReplayBuffer = ReplayBuffer()

    def model_post_init(self, _: Any) -> None:
        if self.rollout_fragment_length < self.n_step:
            raise ValueError(
                f"rollout_fragment_length ({self.rollout_fragment_length}) is below n_step ({self.n_step})"
            )
        if self.n_step > 1 and self.replay_buffer_config.type == "EpisodeReplayBuffer":
            # That buffer forgets that an episode has ended when it ends in fewer than n steps.
            raise ValueError(
                "n_step above 1 needs `replay_buffer_config: {type: PrioritizedEpisodeReplayBuffer}`"
            )


class DQN(OffPolicy):
    lr: Rate | None = None
    """None falls from 0.003 to a tenth of that."""
    epsilon: Probability | None = None
    """None falls from 1 to 0.05 over the first fifth of the steps."""
    double_q: bool = True
    td_error_loss_fn: Annotated[Literal["huber", "mse"], AnyCase] = "huber"
    target_network_update_freq: Whole = 32
    tau: Annotated[Fraction, Field(gt=0)] = 1.0


class SAC(OffPolicy):
    training_intensity: Positive = 16.0
    actor_lr: Rate = 3e-3
    critic_lr: Rate = 3e-3
    alpha_lr: Rate = 3e-3
    initial_alpha: Positive = 0.02
    target_entropy: Real | Literal["auto"] = "auto"
    twin_q: bool = True
    target_network_update_freq: Whole = 0
    tau: Annotated[Fraction, Field(gt=0)] = 0.1


ALGORITHMS: dict[str, type[Common]] = {
    "rllib-ppo": PPO,
    "rllib-appo": APPO,
    "rllib-dqn": DQN,
    "rllib-sac": SAC,
}


def read(algorithm: str, given: Mapping[str, Any]) -> Common:
    """What an experiment gives under `rllib:`, checked and completed with the algorithm's defaults."""
    try:
        return ALGORITHMS[algorithm].model_validate(dict(given))
    except ValidationError as error:
        first = error.errors()[0]
        keys = [key for key in first["loc"] if isinstance(key, str) and key not in ("number", "schedule")]
        problem = first["msg"].removeprefix("Value error, ")
        raise SidelongError(f"{'.'.join(['rllib', *keys])} (for {algorithm}): {problem}") from error


def check(settings: Settings, shape: Shape) -> None:
    """Refuse, before training, whatever under `rllib:` the algorithm could not use."""
    read(settings.algorithm, settings.rllib)
