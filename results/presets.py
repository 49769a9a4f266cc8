"""Puts the seed that is best on validation into zoo/, and measures it as it is stored."""

from dataclasses import replace
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.zoo import FusionModel
from keras_mmfusion.zoo.presets import write_preset
from results.records import ZOO


def merit(scores: dict[str, float]) -> float:
    return scores["accuracy"] if "accuracy" in scores else -scores["mae"]


def fixed_input(model: Any) -> dict[str, np.ndarray]:
    """Waves around each feature's mean, of the usual length. The second sample is padded and lacks the last stream."""
    inputs = {}
    for index, (name, steps) in enumerate(zip(model.spec.streams, model.spec.lengths, strict=True)):
        mean, scale = model.stem.means[index].numpy(), model.stem.scales[index].numpy()
        sample, step, feature = np.ogrid[:2, :steps, : len(mean)]
        inputs[name] = (mean + scale * np.sin(sample + index + 0.3 * step + 0.7 * feature)).astype("float32")
        real = 0 if index == len(model.spec.streams) - 1 else -(-steps // 2)
        inputs[f"{name}_mask"] = (np.arange(steps) < np.array([[steps], [real]])).astype("int32")
    return inputs


def without(split: Split, *names: str) -> Split:
    missing = {name: replace(split.streams[name], lengths=np.zeros(len(split), int)) for name in names}
    return replace(split, streams=split.streams | missing, uneven=True)


def publish(name: str, data: Dataset, best: dict[str, tuple[int, FusionModel]]) -> None:
    measured = {}
    for model_name, (seed, trained) in best.items():
        write_preset(trained, ZOO / name)
        model = getattr(mmf.zoo, model_name)(weights=ZOO / name)
        measured[model_name] = {
            "seed": seed,
            "parameters": model.count_params(),
            **{split: mmf.evaluate(model, data[split]) for split in ("valid", "test")},
            "test_without": {stream: mmf.evaluate(model, without(data.test, stream)) for stream in data.spec.streams},
            "fixed_output": model.predict_on_batch(fixed_input(model)).tolist(),
        }
        if data.spec.extractors and (others := data.spec.streams.keys() - data.spec.extractors):
            measured[model_name]["test_from_recipes"] = mmf.evaluate(model, without(data.test, *others))
    write_json(ZOO / name / "measured.json", measured)
