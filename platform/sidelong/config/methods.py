"""The methods' own settings."""

from typing import Annotated, Any, Literal

from pydantic import ValidationError, ValidatorFunctionWrapHandler, field_validator

from sidelong.config.parts import NetworkChoice
from sidelong.config.values import AnyCase, Count, Fraction, Positive, Ratio, Section, Weight


class Side(Section):
    network: NetworkChoice | None = None
    """The side network: by default the same kind as the base."""
    alpha: Fraction | Annotated[Literal["learned"], AnyCase] = "learned"
    """The side's share of the blend, or `learned`, starting from 0.5."""
    init: Annotated[Literal["random", "zero", "copy", "distil"], AnyCase] = "random"
    """How the side starts: at random, with zero output, as a copy of the base, or imitating it."""
    blend: Annotated[Literal["outputs", "features"], AnyCase] = "outputs"
    """Blend the networks' outputs, or their bottoms' features under the side's top."""
    over: Annotated[Literal["base", "all"], AnyCase] = "base"
    """Blend with the base alone, or with every earlier side network too."""
    defer: bool = True
    """MiniGrid, `mlp` sides: leave views that hold objects the side never met to the base."""

    @field_validator("alpha", mode="wrap")
    @classmethod
    def _one_message(cls, value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except ValidationError:
            raise ValueError(f"expected a number from 0 to 1 or 'learned', not {value!r}") from None


class L2(Section):
    strength: Weight = 0.01
    """λ in (λ/2) Σ (θ − θ*)²."""


class EWC(Section):
    strength: Weight = 100.0
    """λ in (λ/2) Σ F (θ − θ*)²."""
    decay: Fraction = 1.0
    """What is kept of the earlier Fisher information at each stage."""
    samples: Count = 512
    """Inputs that the Fisher information is averaged over."""


class SI(Section):
    strength: Weight = 1.0
    """c in c Σ Ω (θ − θ*)²."""
    damping: Positive = 0.1
    """ξ, added to each weight's squared movement."""


class IMM(Section):
    merge: Annotated[Literal["mean", "mode"], AnyCase] = "mode"
    """Average the tasks' weights plainly, or by their Fisher information."""
    alpha: Fraction | None = None
    """The newest task's share of the average. By default, tasks have equal shares."""
    l2: Weight = 0.0
    """Strength of L2 transfer from the last task's weights."""
    drop: Ratio = 0.0
    """Drop transfer: the chance that a unit uses the last task's weights in a step."""
    rate: Positive = 1.0
    """Scales the learning rate after the first task."""


class LwF(Section):
    strength: Weight = 1.0
    """Weight of the distillation loss."""
    temperature: Positive = 2.0
    """Softens both networks' outputs."""


class Replay(Section):
    size: Count = 500
    """Examples stored for each task."""
    batch: Count = 128
    """Stored examples in each gradient."""
    strength: Weight = 1.0
    """Weight of their loss."""


class DER(Section):
    strength: Weight = 0.1
    """Weight of the squared error from the stored logits."""


class PackNet(Section):
    keep: Annotated[Positive, Ratio] = 0.3
    """The share of the free weights that each task keeps."""
    retrain: Annotated[Positive, Ratio] = 0.25
    """The share of the budget spent retraining after pruning."""
