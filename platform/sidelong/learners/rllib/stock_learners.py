"""RLlib's learners, with the method's penalty added to their losses."""

from typing import Any

from ray.rllib.algorithms.appo.torch.appo_torch_learner import APPOTorchLearner
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.connectors.common.numpy_to_tensor import NumpyToTensor
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.core.learner.learner import POLICY_LOSS_KEY
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from torch import Tensor

from sidelong.accelerate.optimiser import finite
from sidelong.methods.base import Batch, Training
from sidelong.models.model import Model
from sidelong.models.normaliser import update_statistics


class ScaleRewards(ConnectorV2):
    """Divides large rewards by a constant, which the first batch sets.

    An expert's value and policy share their features, and values in the hundreds would saturate them.
    """

    LARGEST_MEAN = 0.05
    _divisor: float | None = None

    def __call__(self, *, batch: dict[str, Any], **_: Any) -> dict[str, Any]:
        columns = batch[DEFAULT_MODULE_ID]
        if self._divisor is None:
            self._divisor = max(1.0, float(columns[Columns.REWARDS].abs().mean()) / self.LARGEST_MEAN)
        columns[Columns.REWARDS] = columns[Columns.REWARDS] / self._divisor
        return batch


class MethodLearner(TorchLearner):
    """Goes in front of one of RLlib's learners. It can learn once `teach` has been called."""

    loss: float | None = None
    """The last gradient's loss."""

    def configure_optimizers(self) -> None:
        """RLlib calls this while its module still holds a copy of the model. `teach` does the work."""

    def teach(self, model: Model, how: Training) -> None:
        """Train this very model, since the method's penalty reads its weights and no copy's."""
        self.model, self.how, self.expert_module = model, how, self.module[DEFAULT_MODULE_ID]
        self.expert_module.adopt(model)
        self.expert_module.eval()
        self._learner_connector.insert_after(NumpyToTensor, ScaleRewards())
        super().configure_optimizers()

    def readings(self) -> dict[str, float]:
        return ({} if self.loss is None else {"loss": self.loss}) | self.model.readings()

    def update_statistics(self, observations: Tensor) -> None:
        update_statistics(self.model, observations)

    def _update(self, batch: dict[str, Any]) -> tuple[Any, Any, Any]:
        """One gradient. Between gradients, as when PPO estimates advantages, the model is in eval mode."""
        self.how.prepare_step(self.model)
        outputs, losses, metrics = super()._update(batch)
        self.expert_module.eval()
        self.loss = finite(losses[DEFAULT_MODULE_ID].detach())
        return outputs, losses, metrics

    def compute_loss_for_module(self, *, batch: dict[str, Any], **others: Any) -> Tensor:
        loss = super().compute_loss_for_module(batch=batch, **others)
        if self.how.penalty is None:
            return loss
        observations = batch[Columns.OBS]
        return self._penalised(loss, self.how.penalty(Batch(observations, self.model(observations))))

    def _penalised(self, loss: Tensor, penalty: Tensor) -> Tensor:
        return loss + penalty


class PPOLearner(MethodLearner, PPOTorchLearner):
    pass


class DQNLearner(MethodLearner, DQNTorchLearner):
    pass


class SACLearner(MethodLearner, SACTorchLearner):
    def update_statistics(self, observations: Tensor) -> None:
        super().update_statistics(observations)
        for critic in self.expert_module.critics():
            update_statistics(critic.observed, observations)

    def _penalised(self, loss: Tensor, penalty: Tensor) -> Tensor:
        """SAC takes no gradient of its total loss. Each optimiser has a loss of its own."""
        actor = (DEFAULT_MODULE_ID, POLICY_LOSS_KEY)
        self._temp_losses[actor] = self._temp_losses[actor] + penalty
        return loss + penalty


class APPOLearner(MethodLearner, APPOTorchLearner):
    """APPO takes its gradients in a thread. If that raised an error, `update` would wait for ever."""

    _failure: Exception | None = None

    def _update(self, batch: dict[str, Any]) -> tuple[Any, Any, Any]:
        try:
            return super()._update(batch)
        except Exception as error:  # A user's penalty or network can fail in any way.
            self._failure = self._failure or error
            return {}, {}, {}

    def update(self, *args: Any, **kwargs: Any) -> Any:
        results = super().update(*args, **kwargs)
        if self._failure:
            raise self._failure
        return results
