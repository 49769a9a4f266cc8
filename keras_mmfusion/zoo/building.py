"""From a dataset or stream widths to a compiled model: what every builder does."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo import transfer
from keras_mmfusion.zoo.encoders.fine_tuning import adam, with_input_widths
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import Weights, read_preset
from keras_mmfusion.zoo.registry import name_of, usual_recipe

Data = Dataset | Mapping[str, int] | None
DEFAULT_STREAMS = {"text": 300, "audio": 74, "vision": 35}
_CLIP_NORM = 0.8
_Model = TypeVar("_Model", bound=FusionModel)


def build(
    cls: type[_Model],
    data: Data,
    *,
    weights: Weights | None = None,
    task: str | None = None,
    num_outputs: int | None = None,
    class_names: Sequence[str] | None = None,
    aligned: bool | None = None,
    learning_rate: float | None = None,
    encoder_learning_rate: float | None = None,
    gradient_accumulation_steps: int | None = None,
    **options: Any,
) -> _Model:
    """Builds a model, fits its scaling if there is a training split, and compiles it if it has a top.

    Args:
        data: A dataset, or a dict of stream widths. The default is the preset's streams, or else CMU-MOSEI's.
        weights: One of `list_presets()`, or a preset's folder. Parts that do not fit the data or the options
            start fresh, and a warning names them.
        task, num_outputs, class_names, aligned: As in `Spec`. A dataset has its own.
        learning_rate, gradient_accumulation_steps: For Adam. The default rate is that of `mmf.train`.
        encoder_learning_rate: The rate for the weights of `encoders`.
        **options: For the model's class.
    """
    own = [name for name, p in inspect.signature(build).parameters.items() if p.kind == p.KEYWORD_ONLY]
    known = {*constructor_arguments(cls), *own, "name", "dtype"} - {"spec"}
    if unknown := sorted(set(options) - known):
        raise ValueError(f"{cls.__name__} has no option {unknown}. Its options are {sorted(known)}.")
    if learning_rate is not None and not (isinstance(learning_rate, Real) and learning_rate > 0):
        raise ValueError(f"`learning_rate` must be a positive number, but is {learning_rate!r}.")
    names = None if class_names is None else tuple(class_names)
    stated = {"task": task, "num_outputs": num_outputs, "class_names": names, "aligned": aligned}
    stated = {key: value for key, value in stated.items() if value is not None}
    preset = None if weights is None else read_preset(name_of(cls), weights)
    spec = _spec_for(data, stated, preset.spec if preset else Spec(DEFAULT_STREAMS))
    if preset:
        spec = transfer.spec_after(preset.spec, spec)
        options = transfer.options_after(preset, spec, cls) | options
    cls.check_size(spec, options)
    model = cls(spec if isinstance(data, Dataset) else with_input_widths(spec, options.get("encoders")), **options)
    if preset:
        model.transfer = transfer.copy_weights(preset, model, with_scaling=not isinstance(data, Dataset))
        if model.transfer.fresh:
            warnings.warn(f"From the weights '{weights}', {model.transfer}", stacklevel=3)
    if isinstance(data, Dataset):
        model.adapt(data.train)
    if model.include_top:
        optimizer = adam(
            float(learning_rate or usual_recipe(cls).rate_for(spec, model.front)),
            bool(model.front),
            encoder_learning_rate,
            global_clipnorm=_CLIP_NORM,
            gradient_accumulation_steps=None if gradient_accumulation_steps == 1 else gradient_accumulation_steps,
        )
        kind = task_of(model.spec)
        model.compile(optimizer, kind.loss, metrics=kind.keras_metrics(), jit_compile=model.default_jit_compile())
    return model


def _spec_for(data: Data, stated: dict[str, Any], usual: Spec) -> Spec:
    if isinstance(data, Dataset):
        for key in ("task", "num_outputs"):
            if stated.get(key, found := getattr(data.spec, key)) != found:
                raise ValueError(
                    f"`{key}` is {stated[key]!r}, but the data's is {found!r}. Set the task when you load the data."
                )
        return replace(data.spec, **stated)
    if data is not None and not isinstance(data, Mapping):
        raise ValueError(f"Give a Dataset, or a dict from stream name to width, not a {type(data).__name__}.")
    if "class_names" in stated:
        stated = {"task": "classification", "num_outputs": len(stated["class_names"]), **stated}
    if (stated.get("task", usual.task), stated.get("num_outputs", usual.num_outputs)) != (
        usual.task,
        usual.num_outputs,
    ):
        stated = {"num_outputs": 1, "class_names": None, **stated}
    if data is not None and dict(data) != usual.streams:
        usual = replace(usual, streams=dict(data), aligned=False, lengths=None, feature_names={}, extractors={})
    return replace(usual, **stated)
