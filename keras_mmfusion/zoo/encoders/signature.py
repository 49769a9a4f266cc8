"""How to call a user's model, as far as its inputs and outputs tell."""

import inspect
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.spec import Frame
from keras_mmfusion.zoo.copying import sublayers

_SEGMENTS = ("segment_ids", "token_type_ids")


@contextmanager
def _quiet_about_masks() -> Iterator[None]:
    """Keras warns of each layer that drops a mask. `Encoder` tries whether that matters."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not support masking")
        yield


class Signature:
    """Calls a model on values [batch, steps, width] and their mask, whatever form it wants them in.

    Attributes:
        takes_ids: Whether the values are token ids.
        width: The width of the stream that the model takes, or None if it does not say.
        frame: The shape of one step, for a model that sees each step alone. Otherwise None.
        steps: The one length that the model takes, or None.
        limit: The most steps that it takes, or None.
        vocabulary: The number of token ids, or None.
        has_mask_input: Whether one of its inputs is a padding mask.
    """

    def __init__(self, stream: str, model: keras.Layer, given_width: int, images: Frame | None = None) -> None:
        if not isinstance(model, keras.Layer):
            raise ValueError(f"The encoder of {stream!r} must be a Keras model, but is a {type(model).__name__}.")
        self.stream = stream
        self.model = model
        tables = [layer for layer in sublayers(model) if isinstance(layer, keras.layers.Embedding)]
        self._inputs = self._declared_inputs()
        declared = [] if self._inputs is None else keras.tree.flatten_with_path(self._inputs)
        self._roles = [self._role(path, entry) for path, entry in declared]
        shape: tuple[Any, ...]
        if self._inputs is None:
            first = model.layers[0] if isinstance(model, keras.Sequential) and model.layers else model
            looks_up = isinstance(first, keras.layers.Embedding) or (bool(tables) and given_width == 1)
            shape, self._dtype = ((None,), "int32") if looks_up else (images or (None, None), "float32")
        elif self._roles.count("values") == 1:
            entry = keras.tree.flatten(self._inputs)[self._roles.index("values")]
            shape, self._dtype = tuple(entry.shape[1:]), entry.dtype
        else:
            raise ValueError(
                f"The encoder of {stream!r} must have one input, besides a padding mask and segment ids, but has "
                f"{[x.name for x in model.inputs]}. Wrap the part that encodes in a `keras.Model`."
            )
        if not shape or ("int" not in self._dtype and "float" not in self._dtype):
            raise ValueError(
                f"The encoder of {stream!r} must take token ids or features, but takes {self._dtype} of shape "
                f"{(None, *shape)}. Give the backbone alone; `mmf.features.Tokens` turns text into ids."
            )
        self._flat = len(shape) == 1
        self.takes_ids = shape[1:] in ((), (1,)) and ("int" in self._dtype or (self._flat and bool(tables)))
        is_frame = len(shape) > 2 or (self._flat and shape[0] is not None and not self.takes_ids)
        if images and len(shape) > 2:
            if len(shape) != 3 or any(map(checks.differ, zip(shape, images, strict=True))):
                raise ValueError(f"The encoder of {stream!r} takes {shape}, but must take one frame of {images}.")
            shape = images
        if is_frame and None in shape:
            raise ValueError(
                f"The encoder of {stream!r} takes frames of shape {shape}. Give it a fixed size, such as "
                "image_shape=(224, 224, 3), or give the stream as [steps, height, width, channels]."
            )
        self.frame = shape if is_frame else None
        self.width = math.prod(shape) if is_frame else 1 if self._flat else shape[1]
        self.steps = None if is_frame else shape[0]
        self.limit = self.steps or (None if is_frame else getattr(model, "max_sequence_length", None))
        self.vocabulary = getattr(model, "vocabulary_size", None) or max((x.input_dim for x in tables), default=None)
        if any(isinstance(layer, keras.layers.IntegerLookup | keras.layers.Hashing) for layer in sublayers(model)):
            self.vocabulary = None  # the ids are not the table's rows
        self.has_mask_input = "mask" in self._roles

    def _declared_inputs(self) -> Any:
        if not hasattr(self.model, "inputs"):
            return None
        return self.model.inputs[0] if isinstance(self.model, keras.Sequential) else self.model.input

    @staticmethod
    def _role(path: tuple[Any, ...], entry: keras.KerasTensor) -> str:
        name = path[-1] if path and isinstance(path[-1], str) else entry.name
        return "mask" if name.endswith("mask") else "zeros" if name in _SEGMENTS else "values"

    def output_shape(self, steps: int | None, width: int) -> tuple[Any, ...]:
        """Builds the model if need be, and computes nothing."""
        shape = self.frame or ((steps,) if self._flat else (steps, width))
        entries = [
            keras.KerasTensor((None, *(shape if role == "values" else (steps,))), dtype)
            for role, dtype in self._roles_and_dtypes()
        ]
        run = self.model.compute_output_spec if self.model.built else self.model
        with _quiet_about_masks():
            return tuple(self._chosen(run(self._packed(entries))).shape)

    def __call__(self, values: Tensor, mask: Tensor, training: bool) -> Tensor:
        if self.frame:
            values = ops.reshape(values, (-1, *self.frame))
        elif self._flat:
            values = ops.squeeze(values, -1)
        given = {"values": values, "mask": mask, "zeros": ops.zeros_like(mask)}
        entries = [ops.cast(given[role], dtype) for role, dtype in self._roles_and_dtypes()]
        options: dict[str, Any] = {"training": training}
        implicit = not (self.frame or self.has_mask_input or len(entries) > 1)
        if implicit and "mask" in inspect.signature(self.model.call).parameters:
            options["mask"] = self._packed([mask])
        with _quiet_about_masks():
            outputs = self.model(self._packed(entries), **options)
        result = ops.cast(self._chosen(outputs), "float32")
        if training and keras.tree.is_nested(outputs):
            # Keras warns of weights without a gradient, such as those of BERT's pooled output.
            result = result + 0 * sum(ops.sum(ops.cast(x, "float32")) for x in keras.tree.flatten(outputs))
        return result

    def _roles_and_dtypes(self) -> list[tuple[str, str]]:
        if self._inputs is None:
            return [("values", self._dtype)]
        return [(role, x.dtype) for role, x in zip(self._roles, keras.tree.flatten(self._inputs), strict=True)]

    def _packed(self, entries: list[Any]) -> Any:
        return entries[0] if self._inputs is None else keras.tree.pack_sequence_as(self._inputs, entries)

    def _chosen(self, outputs: Any) -> Any:
        if isinstance(outputs, dict) and "sequence_output" in outputs:
            return outputs["sequence_output"]
        found = keras.tree.flatten(outputs)
        sequences = found if len(found) == 1 else [x for x in found if len(x.shape) == 3]
        if len(sequences) != 1:
            raise ValueError(
                f"The encoder of {self.stream!r} has outputs of shapes {[tuple(x.shape) for x in found]}. "
                "Name the one to use 'sequence_output', or wrap the model in a `keras.Model` with one output."
            )
        return sequences[0]
