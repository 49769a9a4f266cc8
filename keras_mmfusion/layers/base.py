"""What the layers share: named linear maps, dropout state and configuration."""

import inspect
import math
import random
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.ops.dropout import keep_mask
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.packed import Affine

Shape = tuple[Any, ...]
Maps = dict[str, Affine]


def serializable[Class: type](cls: Class) -> Class:
    return keras.saving.register_keras_serializable(package="keras_mmfusion")(cls)


def constructor_arguments(cls: type) -> list[str]:
    """The named arguments of a class's constructor, and of those that it inherits from this package."""
    names = [
        parameter.name
        for parent in cls.__mro__
        if "__init__" in vars(parent) and parent.__module__.split(".")[0] not in ("keras", "torch", "tensorflow")
        for parameter in list(inspect.signature(vars(parent)["__init__"]).parameters.values())[1:]
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
    ]
    return list(dict.fromkeys(names))


def matmul(x: Tensor, kernel: Tensor) -> Tensor:
    """x @ kernel as one two-dimensional product, whatever the leading axes."""
    if len(x.shape) == 2:
        return x @ kernel
    return ops.reshape(ops.reshape(x, (-1, x.shape[-1])) @ kernel, (*ops.shape(x)[:-1], kernel.shape[-1]))


def dense(x: Tensor, weights: Affine) -> Tensor:
    return matmul(x, weights.kernel) + weights.bias


def glorot(fan_in: int, fan_out: int, gain: float = 1.0) -> Callable[..., Tensor]:
    """Keras's own counts the leading axes of a stacked kernel as inputs, and on JAX compiles for each shape."""
    limit = gain * math.sqrt(6 / (fan_in + fan_out))
    seed = random.getrandbits(32)  # follows `keras.utils.set_random_seed`
    return lambda shape, dtype=None: np.asarray(np.random.default_rng(seed).uniform(-limit, limit, shape), dtype)


def in_numpy(initializer: Any) -> Any:
    """On JAX, Keras's "zeros" and "ones" compile for each shape."""
    fill = {"zeros": np.zeros, "ones": np.ones}.get(initializer) if isinstance(initializer, str) else None
    return initializer if fill is None else lambda shape, dtype=None: fill(shape, dtype)


def check_sequence(layer: keras.Layer, name: str, shape: Shape) -> None:
    if len(shape) != 3 or not isinstance(shape[-1], int):
        raise ValueError(
            f"{type(layer).__name__} needs `{name}` of shape [batch, steps, features], but got {tuple(shape)}."
        )


class MapLayer(keras.layers.Layer):
    """A layer whose weights are affine maps, each a named kernel and bias, and whose arguments are its attributes.

    Saved files find some layers' weights by their class's name, this one's included.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True
        self.kernels: dict[str, keras.Variable] = {}
        self.biases: dict[str, keras.Variable] = {}
        self.seed_generator = keras.random.SeedGenerator()

    def add_weight(self, shape: Any = None, initializer: Any = None, *args: Any, **kwargs: Any) -> keras.Variable:
        return super().add_weight(shape, in_numpy(initializer), *args, **kwargs)

    def add_map(self, name: str, kernel: Shape, bias: Shape, initializer: Any) -> None:
        self.kernels[name] = self.add_weight(shape=kernel, initializer=initializer, name=f"{name}_kernel")
        self.biases[name] = self.add_weight(shape=bias, initializer="zeros", name=f"{name}_bias")

    def add_dense(self, name: str, inputs: int, outputs: int) -> None:
        """A map for `dense`."""
        self.add_map(name, (inputs, outputs), (outputs,), glorot(inputs, outputs))

    def add_stacked(self, name: str, stack: Shape, inputs: int, outputs: int, gain: float = 1.0) -> None:
        """One map for `ops.packed.linear` at each (block, group) of `stack`."""
        self.add_map(name, (*stack, outputs, inputs), (*stack, outputs, 1), glorot(inputs, outputs, gain))

    def add_norm(self, name: str, stack: Shape, width: int) -> None:
        self.add_map(name, (*stack, width, 1), (*stack, width, 1), "ones")

    def add_statistic(self, name: str, width: int, initializer: Any) -> keras.Variable:
        """A fitted, untrained vector that stays float32 under mixed precision."""
        return self.add_weight((width,), initializer, "float32", trainable=False, autocast=False, name=name)

    def read(self, variable: keras.Variable) -> Tensor:
        return ops.cast(variable.value, self.compute_dtype)

    def read_maps(self) -> Maps:
        return {name: Affine(self.read(kernel), self.read(self.biases[name])) for name, kernel in self.kernels.items()}

    def drop(self, x: Tensor, rate: float, training: bool | None) -> Tensor:
        return x * keep_mask(ops.shape(x), rate, self.seed_generator, x.dtype) if training and rate else x

    def get_config(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in constructor_arguments(type(self))}
        return {**super().get_config(), **own}
