"""How a signal is cut for a model: as the model remembers, and as the user adds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from keras_mmfusion import checks
from keras_mmfusion.data.options import Options, make_options
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.zoo.fusion_model import FusionModel


class Settings(NamedTuple):
    """`options.trained` has the model's rates. Those of the streams in `inferred` follow from its samples' length."""

    options: Options
    window: float
    hop: float
    inferred: frozenset[str]


def settings_for(model: FusionModel, given: Mapping[str, Any]) -> Settings:
    """`given` are options of `load`. Unlike there, `hop` may differ from the one in training."""
    if not model.include_top:
        raise ValueError("This model has include_top=False, so it predicts nothing. `mmf.predict` gives its vectors.")
    spec, reading = model.spec, Reading.of(model.spec)
    is_cut = "window" not in reading.options
    lengths = dict(zip(spec.streams, spec.lengths or (), strict=False)) if is_cut else {}
    if is_cut and given.get("window") is None:
        raise ValueError(
            "The model was not trained with a `window`, so it does not know how to cut a recording. Give "
            "`window` and `hop` in seconds and `rate` in steps a second (--window, --hop, --rate)."
            + (f" Its samples had about these steps: {lengths}." if lengths else "")
        )
    if given.get("hop") is not None:
        reading.options["hop"] = given["hop"]
    stated = make_options({**given, "like": replace(spec, reading=reading.to_json()), "labelled": False})
    assert stated.window
    for name in given["rate"] if isinstance(given.get("rate"), Mapping) else ():
        checks.one_of("a key of rate", name, spec.streams)
    rates = {
        name: rate for name in spec.streams if (rate := reading.rates.get(name) or stated.for_stream("rate", name))
    }
    if stated.align_to:
        lengths = {name: steps for name, steps in lengths.items() if name == stated.align_to}
    inferred = {name: steps / stated.window for name, steps in lengths.items() if name not in rates}
    reading.rates = rates | inferred
    options = replace(stated, like=replace(spec, reading=reading.to_json()))
    return Settings(options, stated.window, stated.hop or stated.window, frozenset(inferred))
