"""When new data only adjusts a trained model, which then keeps its scaling and all its outputs."""

from dataclasses import replace

import keras
import numpy as np

from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import known_moments, task_of
from keras_mmfusion.zoo.copying import sublayers
from keras_mmfusion.zoo.presets import Preset
from keras_mmfusion.zoo.transfer import matching_streams

_FEW_SAMPLES = 200
# The share of the usual learning rate, for `fit`.
SMALL_STEPS = 0.03
# The `reach` of 16 samples. Three times as far gained no more on `watch`, and harmed some people.
_REACH = 0.6
# Values that are this many times as far from the model's mean as they used to be are in other units.
_OTHER_UNITS = 5


def is_same_problem(preset: Preset, split: Split) -> bool:
    """Whether the data has the weights' streams, in their units, and their outputs or some of their classes."""
    old, new = preset.spec, split.spec
    if (old.task, set(old.streams)) != (new.task, set(new.streams)) or len(matching_streams(old, new)) < len(
        old.streams
    ):
        return False
    # Classes numbered from 0 could be any others, unless there are as many.
    if (old.aligned and not new.aligned) or (new.class_names is None and new.num_outputs != old.num_outputs):
        return False
    try:
        split = split.like(old)
    except ValueError:
        return False
    return new.num_outputs <= old.num_outputs == split.spec.num_outputs and not _has_other_units(preset, split)


def is_too_little(split: Split) -> bool:
    """To fit the scaling and every output anew: a few samples, or one person's that lack a class."""
    one_person = split.groups is not None and len(np.unique(split.groups)) == 1
    return len(split) <= _FEW_SAMPLES or (one_person and not shown_outputs(split).all())


def is_one_persons_few(split: Split) -> bool:
    """A few samples of several people are a small study, from which small steps would learn too little."""
    return is_too_little(split) and (split.groups is None or len(np.unique(split.groups)) == 1)


def reach(split: Split) -> float:
    """How far these samples may move the weights, as a number of updates at the usual learning rate."""
    shown = shown_outputs(split)
    if not shown.all() and is_too_little(split):
        # However many there are, they cannot show the harm to the other classes. With half, any step did harm.
        return _REACH * max(float(shown.mean()) ** 4, 0.01)
    return _REACH * (len(split) / max(16, 2 * len(shown))) ** 1.5


def shown_outputs(split: Split) -> np.ndarray:
    """The classes that have a sample; or the labels that are both present and absent; or every target."""
    task, targets = task_of(split.spec), split.target_rows()
    if task.exclusive:
        return np.isin(np.arange(split.spec.num_outputs), targets)
    return np.asarray(task.has_units | ((targets > 0.5).any(axis=0) & (targets <= 0.5).any(axis=0)))


def _has_other_units(preset: Preset, split: Split) -> bool:
    arrays, task = preset.arrays, task_of(split.spec)
    if not preset.options.get("scale", True) or preset.options.get("encoders") or not arrays["stem/fitted"].all():
        return False
    parts = [
        (*split.streams[name].moments(), arrays[f"stem/mean_{index}"], arrays[f"stem/scale_{index}"])
        for index, name in enumerate(preset.spec.streams)
        if split.streams[name].present().any()
    ]
    if task.has_units and "head/target_mean" in arrays:
        parts.append((*known_moments(split.target_rows()), arrays["head/target_mean"], arrays["head/target_scale"]))
    # Smaller values may be only a quiet class, unless every class is there.
    whole = not task.has_units and shown_outputs(split).all()
    return any(
        np.median(np.hypot(deviation, mean - old_mean) / scale) > _OTHER_UNITS
        or (whole and 0 < np.median(deviation / scale) < 1 / _OTHER_UNITS)
        for mean, deviation, old_mean, scale in parts
    )


def personal_data(data: Dataset, spec: Spec) -> Dataset:
    """With the model's classes; and without a lone group, since it is that person whom the result is for."""
    data = data.like(spec)
    if data.train.groups is None or len(person := np.unique(data.train.groups)) > 1:
        return data
    same = data.valid.groups is not None and np.isin(data.valid.groups, person).all()
    valid = replace(data.valid, groups=None) if same else data.valid
    return replace(data, train=replace(data.train, groups=None), valid=valid)


def freeze_statistics(model: keras.Model) -> None:
    """Batch normalisation would otherwise forget everyone else."""
    for layer in sublayers(model):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.trainable = False
