"""Saves a model as a preset, with a card that says what it takes and how it was trained."""

import os
import re
from pathlib import Path
from typing import Any

from keras_mmfusion.data import Reading
from keras_mmfusion.files import check_free, write_text
from keras_mmfusion.tables import markdown_table
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.presets import AUTO, list_presets, preset_name, write_preset
from keras_mmfusion.zoo.registry import is_built_in


def save_preset(
    model: FusionModel, folder: str | os.PathLike[str], *, float16: bool = False, overwrite: bool = False
) -> Path:
    """Writes a folder that `weights=` takes on any backend, and returns its path. Loading it runs no code.

    The folder gets `MODEL.npz`, `MODEL.json` and a card, `README.md`. It can hold a model of each kind, and the
    card then has a section for each.

    Args:
        model: A zoo model, or any that `mmf.train` returned.
        folder: Where to write.
        float16: Whether to halve the size by rounding the trained weights.
        overwrite: Whether to replace a model of the same kind in the folder, and its section of the card.
    """
    if not isinstance(model, FusionModel):
        raise ValueError(f"Expected a model from `mmf.zoo` or `mmf.train`, but got {model!r}.")
    if model.front:
        raise ValueError("A preset cannot hold `encoders`. Save a .keras file, which `weights=` takes too.")
    if folder in list_presets():
        raise ValueError(f"weights={folder!r} means the built-in preset. Choose another name, or write './{folder}'.")
    path, name = Path(folder), preset_name(type(model))
    check_free([path / f"{name}.{suffix}" for suffix in ("npz", "json")], overwrite)
    card = path / "README.md"
    start, end = f"<!-- {name} -->", f"<!-- end of {name} -->"
    text = card.read_text(encoding="utf-8").rstrip("\n") if card.exists() else _INTRODUCTION
    section = f"{start}\n{_section(model, name, path)}\n{end}"
    text, found = re.subn(f"{re.escape(start)}.*?{re.escape(end)}", lambda _: section, text, count=1, flags=re.DOTALL)
    write_preset(model, path, float16)
    write_text(card, text if found else f"{text}\n\n{section}")
    return path


_INTRODUCTION = """# Pretrained weights for keras_mmfusion

## Data, licence and limits

Not stated. Before you share the folder, say here whose data trained it, on what terms, and where it should not be used.
`save_preset` keeps whatever you write outside the models' own sections."""


def _section(model: FusionModel, name: str, folder: Path) -> str:
    spec, rates = model.spec, Reading.of(model.spec).rates
    streams = [
        [
            stream,
            ", ".join(spec.feature_names[stream]) if stream in spec.feature_names else width,
            spec.lengths[index] if spec.lengths else "",
            f"{rates[stream]:.4g}" if stream in rates else "",
            spec.extractors.get(stream, {}).get("kind", ""),
        ]
        for index, (stream, width) in enumerate(spec.streams.items())
    ]
    facts = {"task": spec.task, "outputs": ", ".join(task_of(spec).output_names(spec))}
    facts |= {"made of": model.describe()} if isinstance(model, Blend) else {}
    facts |= {"parameters": f"{model.count_params():,}", **_training(model.training_record)}
    if isinstance(model, OwnModel) or not is_built_in(type(model)):
        use = "model = mmf.train(your_model, data, weights={!r})"
    else:
        use = f"model = mmf.zoo.{name}(weights={{!r}})"
    place = folder.resolve().name
    return "\n\n".join(
        [
            f"## {'The blend' if name == AUTO else name}",
            f"    {use.format(f'./{place}' if place in list_presets() else place)}",
            markdown_table([["stream", "features", "usual steps", "steps a second", "extractor"], *streams]),
            markdown_table([["the model", ""], *facts.items()]),
        ]
    )


def _training(record: dict[str, Any] | None) -> dict[str, Any]:
    if not record:
        return {"training": "not recorded"}
    logs = [record.get("start"), *record["history"]][record["best_epoch"]]
    split = record.get("chosen_on", "validation")
    scores = {f"{split} {key[4:]}": f"{value:.3f}" for key, value in logs.items() if key.startswith("val_")}
    settings, version = record["settings"], record["versions"]["keras_mmfusion"]
    how = f"keras_mmfusion {version} on {settings['backend']}, seed {settings['seed']}"
    return {"trained with": how, "SHA-256 of the data": record["data_hash"], **scores}
