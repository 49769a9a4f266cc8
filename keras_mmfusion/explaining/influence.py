"""What each stream does for a result: the result without it, and with noise on it. It works for any model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from keras_mmfusion.explaining.sample import SampleInputs, encoder_of
from keras_mmfusion.spec import mask_key
from keras_mmfusion.zoo.fusion_model import FusionModel

Batch = dict[str, np.ndarray]


@dataclass(frozen=True)
class Influence:
    """The model's output, and for each stream that the sample has, the outputs with that stream disturbed."""

    output: np.ndarray
    dropped: dict[str, np.ndarray]
    noisy: dict[str, np.ndarray]  # a row for each draw


def influence(
    model: FusionModel,
    sample: SampleInputs,
    predict: Callable[[Batch], np.ndarray],
    noise: float,
    draws: int,
    seed: int,
) -> Influence:
    random = np.random.default_rng(seed)
    present = [name for name in model.spec.streams if sample.real(name).any()]
    if not present:
        raise ValueError("Every stream of this sample is missing, so there is nothing to explain.")
    dropped = {name: [_without(model, sample, name)] for name in present}
    # A token id plus noise is no token.
    numeric = [name for name in present if not ((encoder := encoder_of(model, name)) and encoder.signature.takes_ids)]
    noisy = {name: [_with_noise(model, sample, name, noise, random) for _ in range(draws)] for name in numeric}

    # One call, so that a backend that compiles does so once.
    groups: list[list[Batch]] = [[{}], *dropped.values(), *noisy.values()]
    cases = [{**sample.batch, **changed} for group in groups for changed in group]
    outputs = predict({key: np.concatenate([case[key] for case in cases]) for key in sample.batch})
    if model.spec.per_step:
        # A step that no stream has any more has no result.
        real = np.any([[case[mask_key(name)][0] for case in cases] for name in present], axis=0)
        outputs = np.where(real[..., None], outputs, np.float32("nan"))[:, real[0]]
    parts = iter(np.split(outputs, np.cumsum([len(group) for group in groups])))
    return Influence(next(parts)[0], {name: next(parts)[0] for name in dropped}, {name: next(parts) for name in noisy})


def _without(model: FusionModel, sample: SampleInputs, name: str) -> Batch:
    # Weights that never saw a mask know a missing stream only as zeros.
    key = name if model.padding_is_data else mask_key(name)
    return {key: np.zeros_like(sample.batch[key])}


def _with_noise(
    model: FusionModel, sample: SampleInputs, name: str, noise: float, random: np.random.Generator
) -> Batch:
    values = sample.batch[name]
    if model.stem.fitted.numpy().any() and not encoder_of(model, name):
        deviation = model.stem.scales[list(model.spec.streams).index(name)].numpy()
    else:
        deviation = np.ma.masked_invalid(values[0, sample.real(name)]).std(axis=0).filled(0)
    return {name: (values + noise * deviation * random.normal(size=values.shape)).astype(values.dtype)}
