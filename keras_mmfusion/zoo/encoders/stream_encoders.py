"""All of a zoo model's encoders. What comes out of them is, to the stem, an ordinary batch of streams."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.layers.inner.stem import Stem
from keras_mmfusion.ops.masks import Tensor, full_mask
from keras_mmfusion.spec import Spec, mask_key
from keras_mmfusion.zoo.encoders import state
from keras_mmfusion.zoo.encoders.encoder import Encoder
from keras_mmfusion.zoo.encoders.optimizer import mark

Encoders = Mapping[str, keras.Layer]
# The samples whose encoding fits the scaling, and how many of them run at once.
_SAMPLES = 128
_BATCH = 16


class Saved(dict[str, keras.Layer]):
    """Encoders as `StreamEncoders.to_config` recorded them, with new weights."""

    def __init__(self, config: list[dict[str, Any]]) -> None:
        self.entries = {entry["stream"]: entry for entry in config}
        for name, entry in self.entries.items():
            self[name] = self[entry["same_as"]] if "same_as" in entry else state.from_config(entry)


def check_encoders(encoders: Any, spec: Spec) -> Encoders:
    """The encoders, in the order of their streams."""
    if not isinstance(encoders, Mapping):
        raise ValueError(f"`encoders` must be a dict from stream name to Keras model, not a {type(encoders).__name__}.")
    for name in encoders:
        checks.one_of("a key of encoders", name, spec.streams)
    return {name: encoders[name] for name in spec.streams if name in encoders}


class StreamEncoders(keras.layers.Layer):
    """The encoders of some of a spec's streams.

    Attributes:
        encoded_spec: The spec, with the widths and lengths that come out.
    """

    def __init__(self, spec: Spec, encoders: Encoders, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        saved = encoders.entries if isinstance(encoders, Saved) else {}
        self.parts = {
            name: Encoder(
                name,
                spec.streams[name],
                model,
                saved.get(name, {}).get("margin"),
                spec.frames.get(name),
                name=f"encoder_{index}",
            )
            for index, (name, model) in enumerate(check_encoders(encoders, spec).items())
        }
        for name, part in self.parts.items():
            if "model" in saved.get(name, {}):
                state.restore(part.model, saved[name])
            if spec.aligned and part.stride != 1:
                raise ValueError(f"The streams are aligned, so the encoder of {name!r} must give a vector a step.")
        lengths = spec.lengths and self.lengths(dict(zip(spec.streams, spec.lengths, strict=True)))
        self.encoded_spec = replace(
            spec,
            streams={**spec.streams, **{name: part.width for name, part in self.parts.items()}},
            lengths=tuple(lengths.values()) if lengths else None,
            feature_names={},
            frames={name: frame for name, frame in spec.frames.items() if name not in self.parts},
        )
        self.built = True
        self.prepare_training()

    def prepare_training(self) -> None:
        """Takes up what the user did to the models since, such as enabling LoRA."""
        for part in self.parts.values():
            mark(part.model.weights)
            state.restart_lora(part.model)
        if keras.backend.backend() == "torch":
            # Keras hands torch its weights by their paths, which need not differ. torch would never reset the
            # gradients of those that it was not told of.
            for index, weight in enumerate(self.weights):
                self.register_parameter(f"weight_{index}", weight.value)

    def lengths(self, lengths: Mapping[str, int]) -> dict[str, int]:
        return {name: self.parts[name].steps_out(n) if name in self.parts else n for name, n in lengths.items()}

    def with_feature_axis(self, inputs: Any) -> Any:
        """Token ids may come as [batch, steps]."""
        if not isinstance(inputs, Mapping):
            return inputs
        narrow = [name for name, part in self.parts.items() if part.input_width == 1]
        flat = [name for name in narrow if len(getattr(inputs.get(name), "shape", ())) == 2]
        return {**inputs, **{name: inputs[name][..., None] for name in flat}}

    def encode(self, inputs: Mapping[str, Tensor], training: bool | None) -> dict[str, Tensor]:
        result = dict(inputs)
        for name, part in self.parts.items():
            stream = part.encode(inputs[name], inputs.get(mask_key(name)), training)
            result[name], result[mask_key(name)] = stream.values, full_mask(stream)
        return result

    def check_streams(self, streams: Mapping[str, Ragged]) -> None:
        for name, part in self.parts.items():
            part.check(streams[name])

    def check_values(self, inputs: Mapping[str, Any]) -> None:
        """Checks a batch of arrays whose shapes are right."""
        for name, part in self.parts.items():
            if not part.has_limits:
                continue
            values = ops.convert_to_numpy(inputs[name])
            mask = inputs.get(mask_key(name))
            real = None if mask is None else ops.convert_to_numpy(mask).ravel() != 0
            lengths = np.full(len(values), values.shape[1])
            part.check(Ragged.from_lengths(values.reshape(-1, part.input_width), lengths, real))

    def adapt(self, stem: Stem, streams: Mapping[str, Ragged]) -> None:
        """Fits the stem to the streams without an encoder, and to what the encoders make of the others."""
        for name, part in self.parts.items():
            if not part.signature.takes_ids:
                part.mean.assign(streams[name].moments()[0].astype("float32"))
        stem.adapt({**streams, **{name: _encoded(part, streams[name]) for name, part in self.parts.items()}})
        for index, name in enumerate(stem.spec.streams):
            if name in self.parts:  # a feature that hardly varies now may come to, and must not be blown up
                for scale in (stem.scales[index], *(stem.movement_scales[index : index + 1] if stem.movement else ())):
                    scale.assign(np.maximum(scale.numpy(), np.median(scale.numpy())))

    def to_config(self) -> list[dict[str, Any]]:
        first: dict[int, str] = {}
        config = []
        for name, part in self.parts.items():
            owner = first.setdefault(id(part.model), name)
            model = state.to_config(part.model) if owner == name else {"same_as": owner}
            config.append({"stream": name, "margin": part.margin, **model})
        return config


def _encoded(part: Encoder, stream: Ragged) -> Ragged:
    rows = np.random.default_rng(0).permutation(np.flatnonzero(stream.lengths))[:_SAMPLES]
    rows = rows[np.argsort(stream.lengths[rows], kind="stable")]
    samples = [np.zeros((0, part.width), "float32")]
    for start in range(0, len(rows), _BATCH):
        batch = rows[start : start + _BATCH]
        # On JAX, every operation is compiled anew for each shape.
        steps = stream.lengths[rows if keras.backend.backend() == "jax" else batch].max()
        values, mask = map(ops.convert_to_tensor, stream.padded(batch, steps))
        result = part.encode(values, mask, False)
        values, mask = ops.convert_to_numpy(result.values), ops.convert_to_numpy(full_mask(result))
        samples += [sample[real] for sample, real in zip(values, mask, strict=True)]
    return Ragged.from_lengths(np.concatenate(samples), np.array([len(sample) for sample in samples]))
