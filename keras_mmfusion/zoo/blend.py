"""Several trained models as one: what `mmf.train("auto", data)` returns."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Tensor, masked
from keras_mmfusion.ops.notes import listening, watch
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


@serializable
class Blend(FusionModel):
    """A weighted sum of its members' scores: their log probabilities or, for regression, their predictions.

    Args:
        members: Zoo models for this spec.
        made_of: For each member, its `model` and its `share` of the blend.
    """

    fewest_streams = 1
    predicts_steps = True

    def __init__(
        self, spec: Spec, *, members: Sequence[FusionModel], made_of: Sequence[Mapping[str, Any]], **kwargs: Any
    ) -> None:
        super().__init__(spec, **{**kwargs, "plain": True, "movement": False, "balance": False, "frame_width": 0})
        self.members = list(members)
        self._made_of = tuple(tuple(part.items()) for part in made_of)
        self.finish(len(members) * spec.num_outputs, 0.0, 0)

    @property
    def made_of(self) -> list[dict[str, Any]]:
        return [dict(part) for part in self._made_of]

    def describe(self) -> str:
        shares: dict[str, float] = {}
        for part in self.made_of:
            shares[part["model"]] = shares.get(part["model"], 0) + part["share"]
        return ", ".join(f"{name} {share:.0%}" for name, share in sorted(shares.items(), key=lambda item: -item[1]))

    def set_factors(self, factors: Sequence[float]) -> None:
        self.head.set_output(np.kron(np.reshape(factors, (-1, 1)), np.eye(self.spec.num_outputs)), 0)

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = None) -> Tensor:
        self.check_shapes(inputs)
        # The members' internals are on step axes of their own, so an explanation leaves them out.
        with nullcontext() if watch() is None else listening():
            outputs = [member.call(inputs, training=training) for member in self.members]
        scores = ops.concatenate([task_of(self.spec).scores_of(self.head.standardized(x)) for x in outputs], axis=-1)
        result = self.head.activate(self.head.scores(ops.cast(scores, self.compute_dtype), training))
        return masked(result, self.stem.real_steps(inputs)).values if self.spec.per_step else result

    def activations(self, lengths: list[int]) -> int:
        return sum(
            member.stem.activations(lengths)
            + member.activations([-(-length // stride) for length, stride in zip(lengths, member.strides, strict=True)])
            for member in self.members
        )

    def get_config(self) -> dict[str, Any]:
        members = [keras.saving.serialize_keras_object(member) for member in self.members]
        for member in members:
            member.pop("compile_config", None)
            member["config"]["provenance"] = None  # the blend's own covers them
        return {**super().get_config(), "members": members}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> FusionModel:
        """A copy in another precision, or with aligned streams, has members of that kind."""
        shared = {key: config[key] for key in ("dtype", "spec")}
        members = [{**member, "config": {**member["config"], **shared}} for member in config["members"]]
        for member in members:
            member.pop("shared_object_id", None)
        return super().from_config({**config, "members": members})
