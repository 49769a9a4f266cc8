"""Starts a model from a preset: the parts that match are kept, and the rest stays fresh."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_mmfusion.layers.inner.stem import raw_streams
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import Preset, named_variables, options_of
from keras_mmfusion.zoo.strides import auto_strides

_OF_ONE_STREAM = re.compile(r"((?:stem|stream_heads|projection|lstms)/[a-z]+_)(\d+)(.*)")
# The parts whose untrained variables are statistics of the data, which `adapt` fits.
_SCALING = ("stem/", "head/", "level_head/")
# The options by which a model has encoders, or else the plain form.
_FORM = ("plain", "movement", "spread", "balance", "conv_padding")
_OF_THE_OUTPUTS = ("head/output", "head/target", "head/log_prior", "stream_heads/output", "level_head/output")


@dataclass(frozen=True)
class Transfer:
    """What `weights=` gave a model.

    Attributes:
        sha256: The checksum of the preset's weights.
        kept, fresh: The names of the model's parts. One that was kept only in part is in both.
        personal: Whether the data only adjusts the model, which so kept its scaling and all its outputs.
    """

    sha256: str
    kept: tuple[str, ...]
    fresh: tuple[str, ...]
    personal: bool = False

    def __str__(self) -> str:
        kept, fresh = (
            ", ".join(f"some of {part}" if part in others else part for part in parts) or "nothing"
            for parts, others in ((self.kept, self.fresh), (self.fresh, self.kept))
        )
        return f"kept: {kept}. Fresh, and so to be trained: {fresh}."


def matching_streams(old: Spec, new: Spec) -> list[str]:
    """Those with the same name and width, and no other extractor or columns."""
    return [
        name
        for name, width in new.streams.items()
        if old.streams.get(name) == width
        and all(
            name not in ours or theirs.get(name, ours[name]) == ours[name]
            for ours, theirs in ((new.extractors, old.extractors), (new.feature_names, old.feature_names))
        )
    ]


def spec_after(old: Spec, new: Spec) -> Spec:
    """`new` with the preset's extractors, and with its order if the streams are the same: the weights follow it."""
    matching = matching_streams(old, new)
    extractors = {name: old.extractors[name] for name in matching if name in old.extractors}
    order = list(old.streams if set(old.streams) == set(new.streams) else new.streams)
    lengths = new.lengths and tuple(new.lengths[list(new.streams).index(name)] for name in order)
    streams = {name: new.streams[name] for name in order}
    return replace(new, streams=streams, lengths=lengths, extractors=extractors | new.extractors)


def options_after(preset: Preset, spec: Spec, cls: type[FusionModel], stated: Mapping[str, Any]) -> dict[str, Any]:
    """The preset's options, for these streams; and over them, those that the user states."""
    options, matching = preset.arguments(), matching_streams(preset.spec, spec)
    asks_for_plain = spec.per_step or any(stated.get(key) not in (None, options.get(key)) for key in _FORM)
    if asks_for_plain and not options.get("plain", True):
        options = {key: x for key, x in options.items() if key not in (*_FORM, "augment", "kernel_size", "strides")}
    for key in ("kernel_size", "strides", "width"):
        if isinstance(options.get(key), list):
            old = dict(zip(preset.spec.streams, options[key], strict=True))
            # A new stream's stride is left to its length.
            options[key] = {
                name: old.get(name, options[key][0]) for name in (matching if key == "strides" else spec.streams)
            }
    if "strides" in options:
        options["strides"] = _strides(options["strides"], spec, options.get("plain", True), cls)
    same_streams = set(spec.streams) == set(preset.spec.streams)
    for key in cls.stream_options:
        if not (same_streams or (isinstance(options[key], str) and options[key] in spec.streams)):
            del options[key]
    for key in ("offset_noise", "augment", "rare_classes") if spec.task != preset.spec.task else ():
        options.pop(key, None)  # what suits one task need not suit another
    return options | dict(stated)


def _strides(kept: dict[str, int], spec: Spec, plain: bool, cls: type[FusionModel]) -> dict[str, int] | int:
    if spec.per_step:
        return 1
    auto = auto_strides(spec, [] if plain else raw_streams(spec), cls.strided_lengths)
    return max(kept.values(), default=auto[0]) if spec.aligned else dict(zip(spec.streams, auto, strict=True)) | kept


def copy_weights(preset: Preset, model: FusionModel, with_scaling: bool) -> Transfer:
    old, new = preset.spec, model.spec
    # A stream that gains an encoder is matched by what comes out of that.
    matching = matching_streams(old, new if "encoders" in preset.options else model.stem.spec)
    old_groups, groups = model.stream_groups(old, preset.options), model.stream_groups(new, options_of(model))
    shares: dict[str, float] = {}
    kept: dict[str, bool] = {}
    fresh: dict[str, bool] = {}
    for key, variable in named_variables(model).items():
        if not variable.trainable and not with_scaling and key.startswith(_SCALING):
            continue
        if key == "stem/fitted":
            variable.assign(np.full(1, len(matching) == len(new.streams), "float32"))
            continue
        part, source = key.partition("/")[0], preset.arrays.get(key)
        value, taken = variable.numpy(), None
        if found := _OF_ONE_STREAM.fullmatch(key):
            stream = list(new.streams)[int(found[2])]
            part = f"{'input' if variable.trainable else 'scaling'} of {stream}"
            index = list(old.streams).index(stream) if stream in matching else None
            source = preset.arrays.get(f"{found[1]}{index}{found[3]}")
        if key.startswith(_OF_THE_OUTPUTS):
            part, taken = "outputs", (-1, _positions(_outputs(new, old), _outputs(old, new)))
        elif part in groups and set(old.streams) != set(new.streams):
            ours = [group if set(group) <= set(matching) else None for group in groups[part]]
            taken = 1, _positions(ours, old_groups[part])
        if key.startswith("level_head/") and (list(old.streams) != list(new.streams) or matching != list(new.streams)):
            source = None  # it reads all streams side by side
        if shares.get(key.removesuffix("_bias") + "_kernel") == 0:
            source = None  # a bias means nothing without its kernel
        value, share = (value, 0.0) if source is None else _overlay(value, source, taken)
        shares[key] = share
        variable.assign(value.astype(variable.dtype))
        kept[part] = kept.get(part) or share > 0
        fresh[part] = fresh.get(part) or share < 1
    return Transfer(preset.sha256, tuple(filter(kept.get, kept)), tuple(filter(fresh.get, fresh)))


def _overlay(value: np.ndarray, source: np.ndarray, taken: tuple[int, dict[int, int]] | None) -> tuple[Any, float]:
    """`value` with all of `source`, or with its slices `taken` along an axis; and the share that was replaced."""
    if taken is None:
        return (source, 1.0) if source.shape == value.shape else (value, 0.0)
    axis, positions = taken
    value, source = np.moveaxis(value.copy(), axis, 0), np.moveaxis(source, axis, 0)
    positions = positions if value.shape[1:] == source.shape[1:] else {}
    for ours, theirs in positions.items():
        value[ours] = source[theirs]
    return np.moveaxis(value, 0, axis), len(positions) / len(value)


def _positions(ours: Sequence[Hashable], theirs: Sequence[Hashable]) -> dict[int, int]:
    return {index: theirs.index(label) for index, label in enumerate(ours) if label in theirs}


def _outputs(spec: Spec, other: Spec) -> list[Hashable]:
    """What each output means: its name where both sides have names, and else its place among as many."""
    if spec.class_names and other.class_names:
        return [(spec.task, name.casefold()) for name in spec.class_names]
    return [(spec.task, spec.num_outputs, index) for index in range(spec.num_outputs)]
