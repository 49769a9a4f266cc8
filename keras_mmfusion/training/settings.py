"""The settings in a run's record, which tell it from any other run."""

import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import keras

from keras_mmfusion.data import Split
from keras_mmfusion.training.losses import describe_loss
from keras_mmfusion.zoo.code_hash import code_hash
from keras_mmfusion.zoo.copying import own_classes, saved_form
from keras_mmfusion.zoo.encoders.state import summaries
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.registry import Recipe

# The members of a blend are told by the checksum of its weights.
_LEFT_OUT = ("name", "training_record", "provenance", "members", "traits")
# A layer's name, and a reference to a layer's output. Keras numbers these by what else the process has made.
_NAME = re.compile(r'(?<="name": )"[^"]*"|(?<=\[)"[^"]*"(?=, \d+, \d+\])')
_OBJECT_ID = re.compile(r', "shared_object_id": \d+')


def model_settings(model: FusionModel, recipe: Recipe) -> dict[str, Any]:
    options = {key: value for key, value in model.get_config().items() if key not in _LEFT_OUT}
    if model.front:
        shares = {key: getattr(model.optimizer, key) for key in ("encoder_share", "lora_share")}
        options |= {"encoders": summaries(model.backbones), **shares}
    if model.transfer:
        options["weights"] = model.transfer.sha256
    if isinstance(model, OwnModel):
        options["network"] = _network_hash(model.network)
    if code := code_hash(type(model)):
        options["code"] = code
    return {**asdict(recipe), "gradient_accumulation_steps": model.optimizer.gradient_accumulation_steps, **options}


def stated_settings(options: Mapping[str, Any], train: Split) -> dict[str, Any]:
    """Only those that are given, so that the record of an earlier release still matches."""
    keys = "class_weight", "objective", "weight_decay", "calibrate"
    settings = {key: options[key] for key in keys if options.get(key) is not None and options[key] is not True}
    if isinstance(by_class := settings.get("class_weight"), Mapping):
        settings["class_weight"] = {str(key): weight for key, weight in by_class.items()}
    if train.weights is not None:
        settings["sample_weight"] = _digest(train.weights.tobytes() + repr(train.ids.tolist()).encode())
    if options.get("loss") is not None:
        settings["loss"] = describe_loss(options["loss"])
    return settings


def _network_hash(network: keras.Model) -> str | None:
    """Of its layers, their wiring and the user's code, but not of weights that start at random."""
    with suppress(ValueError):  # it cannot be saved, and so has no run to resume
        numbers: dict[str, int] = {}
        config = _OBJECT_ID.sub("", json.dumps(saved_form(network)["config"], default=str))
        config = _NAME.sub(lambda name: str(numbers.setdefault(name[0], len(numbers))), config)
        code = [code_hash(cls) for _, cls in sorted(own_classes(network).items())]
        return _digest(f"{config}{code}".encode())
    return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
