"""From a dataset or stream widths to a compiled model: what every builder does."""

import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo import personalising, transfer
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.closed_form import ClosedFormModel
from keras_mmfusion.zoo.encoders.fine_tuning import adam, with_input_widths
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import Preset, Weights, preset_name, read_weights
from keras_mmfusion.zoo.registry import usual_recipe

Data = Dataset | Mapping[str, int] | None
DEFAULT_STREAMS = {"text": 300, "audio": 74, "vision": 35}
_CLIP_NORM = 0.8


def build[Model: FusionModel](
    cls: type[Model],
    data: Data,
    *,
    weights: Weights | Preset | None = None,
    task: str | None = None,
    num_outputs: int | None = None,
    class_names: Sequence[str] | None = None,
    aligned: bool | None = None,
    learning_rate: float | None = None,
    encoder_learning_rate: float | None = None,
    gradient_accumulation_steps: int | None = None,
    weight_decay: float | None = None,
    **options: Any,
) -> Model:
    """Builds a model, fits its scaling if there is a training split, and compiles it if it has a top.

    Args:
        data: A dataset, or a dict of stream widths. The default is the preset's streams, or else CMU-MOSEI's.
        weights: One of `list_presets()`, a preset's or a run's folder, a .keras file, or a model, which is left as
            it is. Parts that do not fit the data or the options start fresh, and a warning names them.
        task, num_outputs, class_names, aligned: As in `Spec`. A dataset has its own.
        learning_rate, gradient_accumulation_steps, weight_decay: For Adam. The default rate is that of `mmf.train`.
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
    preset = None if weights is None else read_weights(cls, weights, data.spec if isinstance(data, Dataset) else None)
    spec = _spec_for(data, stated, preset.spec if preset else Spec(DEFAULT_STREAMS))
    if preset:
        model = _from_preset(cls, data, spec, preset, options)
        if model.transfer and model.transfer.fresh:
            source = f" '{weights}'" if isinstance(weights, str | os.PathLike) else ""
            warnings.warn(f"From the weights{source}, {model.transfer}", stacklevel=3)
    else:
        model = _construct(cls, data, spec, options)
        if isinstance(data, Dataset):
            model.adapt(data.train)
    if model.include_top:
        share = personalising.SMALL_STEPS if model.transfer and model.transfer.personal else 1
        optimizer = adam(
            float(learning_rate or share * usual_recipe(cls).rate_for(model.front)),
            bool(model.front),
            encoder_learning_rate,
            global_clipnorm=_CLIP_NORM,
            weight_decay=None if weight_decay is None else checks.non_negative("weight_decay", weight_decay),
            gradient_accumulation_steps=None if gradient_accumulation_steps == 1 else gradient_accumulation_steps,
        )
        kind = task_of(model.spec)
        model.compile(optimizer, kind.loss, metrics=kind.keras_metrics(), jit_compile=model.default_jit_compile())
    return model


def _construct[Model: FusionModel](cls: type[Model], data: Data, spec: Spec, options: Mapping[str, Any]) -> Model:
    cls.check_size(spec, options)
    return cls(spec if isinstance(data, Dataset) else with_input_widths(spec, options.get("encoders")), **options)


def _from_preset[Model: FusionModel](
    cls: type[Model], data: Data, spec: Spec, preset: Preset, options: Mapping[str, Any]
) -> Model:
    dataset, old = data if isinstance(data, Dataset) else None, preset.spec
    # Trees and fixed kernels are fitted to the scaling, so they stand or fall with it.
    rigid = preset.trained and issubclass(cls, Blend | ClosedFormModel)
    personal = bool(dataset and preset.trained and personalising.is_same_problem(preset, dataset.train))
    if dataset and personal:
        like = personalising.personal_data(dataset, old)
        if personal := rigid or personalising.is_one_persons_few(like.train):
            dataset, spec = like, replace(old, reading=spec.reading)
    spec = transfer.spec_after(old, spec)
    if rigid and not personal and (dataset or spec != old):
        raise ValueError(
            f"These weights of {preset_name(cls)!r} serve only the streams {old.streams}, in their units, and the "
            f"outputs {old.class_names or old.num_outputs}. For anything else, leave out `weights`."
        )
    model = _construct(cls, data, spec, transfer.options_after(preset, spec, cls, options))
    moved = transfer.copy_weights(preset, model, with_scaling=personal or not dataset)
    personal = personal and not moved.fresh  # an option may have changed a part's shape
    model.transfer = replace(moved, personal=personal) if preset.trained else None
    if preset.provenance:
        same_input = spec.streams == old.streams and (personal or not dataset)
        model.provenance = preset.provenance | ({} if same_input else {"ranges": {}, "reading": spec.reading})
    if dataset and personal:
        model.check_split(dataset.train.require_samples())
        model.remember(dataset.train)
        personalising.freeze_statistics(model)
    elif dataset:
        model.adapt(dataset.train)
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
