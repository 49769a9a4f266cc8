"""The form of an artifact: what the options of `export` come to, for one model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.features.log_mel import LogMel
from keras_mmfusion.zoo.fusion_model import FusionModel

QUANTIZATIONS = ("float16", "int8", "full_int8")
Static = bool | int | Mapping[str, int]


@dataclass(frozen=True)
class Form:
    """The default takes whole samples, of any number and length.

    Attributes:
        steps: If the shapes are fixed, each stream's steps; the batch is then one sample.
        waveforms: The streams that are given as sound, and become log-mel features inside.
    """

    streaming: bool | str = False
    steps: dict[str, int] | None = None
    masks: bool = True
    waveforms: tuple[str, ...] = ()
    quantize: str | None = None


def choose_form(
    model: FusionModel,
    splits: Sequence[Split],
    static: Static | None,
    masks: bool | None,
    quantize: str | None,
    streaming: bool | str,
    waveform: bool,
) -> Form:
    """Takes the options of `export`, and the splits of its `data` that the artifact will have to run on."""
    form = Form(
        streaming=streaming if isinstance(streaming, str) else checks.flag("streaming", streaming),
        waveforms=_waveforms(model) if checks.flag("waveform", waveform) else (),
        quantize=None if quantize is None else checks.one_of("quantize", quantize, QUANTIZATIONS),
    )
    masks = None if masks is None else checks.flag("masks", masks)
    integers = quantize == "full_int8"
    static = integers if static is None else static
    conflicts = {
        "quantize='full_int8' needs fixed shapes: leave out `static`, or make it True.": integers and static is False,
        "A streaming artifact takes a step at a time, so it cannot be `static` or 'full_int8'. Export the whole "
        "window, and call it on the latest steps.": streaming and static is not False,
        "Only a `static` artifact can do without masks.": masks is False and static is False,
        "With waveform=True the artifact takes whole clips of sound, so it cannot stream, or be scored or calibrated "
        "on `data`, which holds features.": waveform and (streaming or integers or splits),
        "quantize='full_int8' calibrates on `data`: give the dataset that trained the model.": integers and not splits,
    }
    for conflict in filter(conflicts.get, conflicts):
        raise ValueError(conflict)
    if static is False:
        return form
    steps = _window(model, form, static, splits)
    gaps = [name for name in steps if not all(_is_full(split, name, steps[name]) for split in splits)]
    if gaps and masks is False:
        raise ValueError(f"Some samples of {gaps} do not fill the window of {steps} steps, so they need `masks`.")
    return replace(form, steps=steps, masks=bool(masks or gaps))


def _waveforms(model: FusionModel) -> tuple[str, ...]:
    extractors = model.spec.extractors
    if not (found := tuple(name for name in model.spec.streams if extractors.get(name, {}).get("kind") == LogMel.kind)):
        raise ValueError("waveform=True needs a stream that `mmf.extract` made with `LogMel`, but the model has none.")
    return found


def _window(model: FusionModel, form: Form, static: Any, splits: Sequence[Split]) -> dict[str, int]:
    """The steps that were asked for; otherwise those of the longest sample, or the model's usual ones."""
    spec = model.spec
    longest = {name: max((int(x.streams[name].lengths.max()) for x in splits), default=0) for name in spec.streams}
    usual = {name: longest[name] or steps for name, steps in usual_steps(model, form).items()}
    if spec.aligned:
        usual = dict.fromkeys(usual, max(usual.values()))
    if static is True:
        static = {}
    if isinstance(static, Mapping):
        for name in static:
            checks.one_of("a key of static", name, spec.streams)
        static = {name: steps for name, steps in usual.items() if steps} | dict(static)
        if unknown := [name for name in spec.streams if name not in static]:
            raise ValueError(
                f"The model does not know the usual length of {unknown}. Give the steps: static=200, or a dict of them."
            )
    steps = dict(zip(spec.streams, spec.per_stream("static", static), strict=True))
    if spec.aligned and len(set(steps.values())) > 1:
        raise ValueError(f"Aligned streams must have the same number of steps, but `static` gives {steps}.")
    for name, count in steps.items():
        if longest[name] > count:
            raise ValueError(f"`static` gives {name!r} {count} steps, but a sample in `data` has {longest[name]}.")
    return steps


def usual_steps(model: FusionModel, form: Form) -> dict[str, int]:
    """The usual length of each of the artifact's streams, or 0 where it is not known."""
    spec = model.spec
    steps = dict(zip(spec.streams, map(int, spec.lengths or [0] * len(spec.streams)), strict=True))
    return steps | {name: log_mel_of(model, name).samples_for(steps[name]) for name in form.waveforms}


def log_mel_of(model: FusionModel, stream: str) -> LogMel:
    return LogMel(**{key: value for key, value in model.spec.extractors[stream].items() if key != "kind"})


def _is_full(split: Split, name: str, steps: int) -> bool:
    stream = split.streams[name]
    return bool(np.all(stream.lengths == steps) and (stream.real is None or stream.mask(steps).all()))
