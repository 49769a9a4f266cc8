"""A Keras model that checks its data before a loop starts, and outlives an error inside one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from keras_mmfusion import jax_cpu
from keras_mmfusion.allocator import keeping_freed_memory
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.data.provenance import remembered
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.encoders.stream_encoders import StreamEncoders


class GuardedModel(keras.Model):
    spec: Spec
    padding_is_data: bool
    training_record: dict[str, Any] | None
    front: StreamEncoders | None

    def __init__(self, **kwargs: Any) -> None:
        jax_cpu.compute_in_calling_thread()
        super().__init__(**kwargs)

    @property
    def provenance(self) -> dict[str, Any] | None:
        """How the model's data was read, and salted hashes of the samples and groups that it saw."""
        return self._provenance and dict(self._provenance)

    @provenance.setter
    def provenance(self, record: dict[str, Any] | None) -> None:
        self._provenance = record
        if record:  # so that `like=model.spec` reads new data as in training
            self.spec = replace(self.spec, reading=record["reading"])

    def remember(self, split: Split) -> None:
        """Notes in `provenance` that training or its choices rest on this split."""
        if len(split):
            self.provenance = remembered(self.provenance, split, has_past=bool(self.training_record))

    def check_shapes(self, inputs: Any) -> Any:
        """Returns the inputs, with a last axis for token ids that had none."""
        inputs = self.front.with_feature_axis(inputs) if self.front else inputs
        self.spec.check_inputs(inputs)
        return inputs

    def with_flat_frames(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Tensors whose images, at every step or at one, are each a vector."""
        flat = dict(inputs)
        for name in (name for name in self.spec.frames if len(inputs[name].shape) > 3):
            flat[name] = keras.ops.reshape(inputs[name], (*keras.ops.shape(inputs[name])[:-3], self.spec.streams[name]))
        return flat

    def check_split(self, split: Split, labels: bool = True) -> None:
        """Raises if the model cannot read this split's streams or, with `labels`, means other things by them."""
        ours, theirs = self.spec, split.spec
        ours.check_keys(theirs.streams)
        for name, width in ours.streams.items():
            if ours.frames.get(name) and theirs.frames.get(name, ours.frames[name]) != ours.frames[name]:
                raise ValueError(
                    f"Stream {name!r} must have frames of {ours.frames[name]}, but the data has {theirs.frames[name]}."
                )
            if theirs.streams[name] != width:
                raise ValueError(f"Stream {name!r} must be {width} wide, but is {theirs.streams[name]} in the data.")
        if ours.aligned and not theirs.aligned:
            raise ValueError("The model takes aligned streams. Load the data with aligned=True.")
        self.check_padding(split.uneven)
        ours.check_names(theirs, labels)
        if self.front:
            self.front.check_streams(split.streams)
        if not labels:
            return
        fewer_classes = task_of(ours).exclusive and theirs.num_outputs < ours.num_outputs
        if ours.task != theirs.task or not (ours.num_outputs == theirs.num_outputs or fewer_classes):
            raise ValueError(
                f"The model is for {ours.task} with {ours.num_outputs} outputs, but the labels are out of its "
                f"range: they are for {theirs.task} with {theirs.num_outputs}."
            )

    def check_padding(self, uneven: bool) -> None:
        if uneven and self.padding_is_data:
            raise ValueError(
                "These imported weights were trained with padding as data, and this data is masked or ragged, "
                "which would change their results. Give the arrays padded as the original had them, with no masks "
                "(for a folder: keep_padding=True); or import with padding_is_data=False to fine-tune with masks."
            )

    def check_memory(self, batch_size: int, lengths: Mapping[str, int]) -> None:
        """Raises if training on batches of this shape cannot fit."""
        raise NotImplementedError

    def plan_batch(self, batch_size: int, lengths: Mapping[str, int]) -> None:
        """Hears of a shape of batch that `fit` will bring."""
        self.check_memory(batch_size, lengths)

    def check_batches(self, batches: Batches) -> None:
        for shape in reversed(batches.shapes):
            lengths = dict(zip(batches.split.streams, shape.tolist(), strict=True))
            self.plan_batch(min(batches.batch_size, len(batches.split)), lengths)

    def _check(self, x: Any, y: Any = None, labels: bool = True) -> None:
        """Other kinds of data, such as generators, are checked by `call` when they are traced."""
        if isinstance(x, Dataset | Split):
            raise ValueError("Pass a split's batches, such as `data.train.batches(32)`, or use `mmf.train`.")
        if isinstance(x, Batches):
            self.check_split(x.split, labels)
        elif isinstance(x, Mapping | list | tuple) or hasattr(x, "shape"):
            x = self.check_shapes(x)
            if self.front:
                self.front.check_values(x)
        task = task_of(self.spec)
        # A user's own loss may take labels of another form.
        if hasattr(y, "shape") and self.compiled and self.loss == task.loss:
            task.check_labels(self.spec, keras.ops.convert_to_numpy(y) if keras.ops.is_tensor(y) else np.asarray(y))

    @contextmanager
    def _keeping_weights(self) -> Iterator[None]:
        """On JAX, Keras's loops take the values out of the variables, and an error leaves them out."""
        if keras.backend.backend() != "jax":
            yield
            return
        optimizer = getattr(self, "optimizer", None)
        variables = [*self.variables, *self.metrics_variables, *getattr(optimizer, "variables", [])]
        before = [variable.value for variable in variables]
        try:
            yield
        except BaseException:
            if any(value.is_deleted() for value in before):
                (getattr(self, "state_sync", None) or self.jax_state_sync)()
            else:
                for variable, value in zip(variables, before, strict=True):
                    variable.assign(value)
            raise

    def _make_function(self, step: Any, *args: Any, **kwargs: Any) -> Any:
        """Keras's hook, which compiles the steps of `fit`, `evaluate` and `predict`."""
        usual = self.jit_compile and not self.run_eagerly and self.steps_per_execution == 1
        if (
            not (usual and jax_cpu.is_jax_on_cpu())
            or keras.distribution.distribution()
            or keras.config.is_nnx_enabled()
        ):
            return super()._make_function(step, *args, **kwargs)
        compiled = jax_cpu.jit(step, donate_argnums=0)
        return lambda state, batches: compiled(state, next(batches))

    def fit(self, x: Any = None, y: Any = None, batch_size: int | None = None, *args: Any, **kwargs: Any) -> Any:
        self._check(x, y)
        validation = kwargs.get("validation_data")
        self._check(*(validation[:2] if isinstance(validation, list | tuple) else [validation]))
        if isinstance(x, Batches):
            self.check_batches(x)
        elif isinstance(x, Mapping):
            rows = min(batch_size or 32, len(next(iter(x.values()))))
            self.plan_batch(rows, {name: x[name].shape[1] for name in self.spec.streams})
        if self.front:
            self.front.prepare_training()
        for batches in (x, validation):
            if isinstance(batches, Batches):
                self.remember(batches.split)
        with self._keeping_weights(), keeping_freed_memory(trim=True):
            return super().fit(x, y, batch_size, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check(x, y)
        with self._keeping_weights():
            return super().evaluate(x, y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        self._check(x, labels=False)
        if isinstance(x, Batches) and x.shuffle:
            x = x.split.batches(x.batch_size, shuffle=False)  # so that rows match `split.labels`
        with self._keeping_weights():
            return super().predict(x, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check(x, y)
        return super().train_on_batch(x, y, *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check(x, y)
        return super().test_on_batch(x, y, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        self._check(x)
        return super().predict_on_batch(x)
