"""The base of every zoo model. It keeps the contract, so that a model only has to fuse clean streams."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.layers.inner.alignment import DEFAULT_MAX_STEPS, CTCAligner
from keras_mmfusion.layers.inner.head import Head
from keras_mmfusion.layers.inner.stem import Stem
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.ops.timing import resample
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.encoders.stream_encoders import Encoders, Saved, StreamEncoders
from keras_mmfusion.zoo.guarded_model import GuardedModel
from keras_mmfusion.zoo.memory import check_fits

FORMAT_VERSION = 1
PerStream = int | Mapping[str, int] | Sequence[int]


class FusionModel(GuardedModel):
    """Takes a dict of streams [batch, steps, features], each with an optional `<name>_mask` [batch, steps].

    Args:
        spec: The streams and the task. Builders make it from their first argument.
        encoders: A Keras model for any stream, which then takes that model's input: token ids, say. Its trainable
            weights are trained, at the builder's `encoder_learning_rate`. See docs/fine-tuning.md.
        kernel_size: The steps that each stream's first convolution sees: one number, or a dict by stream.
        strides: That convolution's stride, in the same form; or "auto", which shortens long streams.
        conv_padding: "same", or "valid" to keep only whole windows.
        align: How a model that needs a common step axis gets one. "resample" is linear interpolation, and "ctc"
            learns to map the other streams onto the first one's steps.
        max_steps: With "ctc", the most steps of that axis; 50 by default. A longer first stream is averaged down.
        movement: Whether the model also sees how much each feature changes from step to step. In sensor data
            that change is often small beside the differences between people, and says more.
        spread: Whether the model also sees how much each feature varies within the steps that a stride averages.
            The default is True with strides="auto".
        balance: Whether a stream of more than 64 features is scaled by 64 / its width. Adam moves every weight
            alike, so such a stream would otherwise drown the others and saturate gates. One of more than 256 also
            gets no movement, spread or offset noise. `mmf.train` turns it on.
        stream_dropout: The rate at which training hides a whole stream of a sample.
        offset_noise: Training shifts each feature of a sample by a random constant, of this many standard
            deviations. It stands for the differences between people and between sensors. The default is the
            model's own, but 0 for regression, where noise would pull predictions towards the mean.
        include_top: If False, the model returns the fused vector.
        padding_is_data: True for imported weights that were trained on unmasked padding. Such a model
            refuses datasets whose padding was removed.

    Attributes:
        training_record: What `mmf.train` recorded, or None. It is saved with the model.
        transfer: After `weights=`, the parts that were `kept` and those that are `fresh`; otherwise None.
    """

    # strides="auto" brings a long stream down to the square root of its usual length, within these limits.
    long_stream = 40
    strided_lengths = (12, 64)
    usual_offset_noise = 0.4
    fewest_streams = 2
    # Whether `fuse` returns [batch, steps, fused width] when the task has targets at every step.
    predicts_steps = False

    def __init__(
        self,
        spec: Spec,
        *,
        encoders: Encoders | None = None,
        kernel_size: PerStream = 1,
        strides: PerStream | str = 1,
        conv_padding: str = "same",
        align: str = "resample",
        max_steps: int | None = None,
        movement: bool = True,
        spread: bool | None = None,
        balance: bool = False,
        stream_dropout: float = 0.3,
        offset_noise: float | None = None,
        include_top: bool = True,
        padding_is_data: bool = False,
        **kwargs: Any,
    ) -> None:
        # Raw values are scaled in float32 before mixed precision rounds them.
        super().__init__(**{**kwargs, "autocast": False})
        if len(spec.streams) < self.fewest_streams:
            raise ValueError(f"{type(self).__name__} fuses two or more streams, but got {list(spec.streams)}.")
        task_of(spec)
        self.spec = spec
        self.front = None if encoders in (None, {}) else StreamEncoders(spec, encoders, name="front")
        encoded = self.front.encoded_spec if self.front else spec
        self.kernel_size = spec.per_stream("kernel_size", kernel_size)
        self.strides = self.auto_strides(encoded) if strides == "auto" else spec.per_stream("strides", strides)
        if spec.aligned and len(set(self.strides)) > 1:
            raise ValueError(f"Aligned streams share one stride, but `strides` is {strides}.")
        self.conv_padding = checks.one_of("conv_padding", conv_padding, ("same", "valid"))
        self.align = checks.one_of("align", align, ("resample", "ctc"))
        if align == "ctc" and spec.aligned:
            raise ValueError("The streams are aligned already, so there is nothing for align='ctc' to learn.")
        if align != "ctc" and max_steps is not None:
            raise ValueError("`max_steps` has an effect only with align='ctc'.")
        self.max_steps = None if max_steps is None else checks.positive("max_steps", max_steps)
        self.aligner: CTCAligner | None = None
        if spec.per_step:
            self._check_per_step()
        self.movement = checks.flag("movement", movement)
        self.spread = strides == "auto" if spread is None else checks.flag("spread", spread)
        self.balance = checks.flag("balance", balance)
        self.stream_dropout = checks.rate("stream_dropout", stream_dropout)
        if offset_noise is None:
            offset_noise = 0.0 if task_of(spec).has_units else self.usual_offset_noise
        self.offset_noise = checks.non_negative("offset_noise", offset_noise)
        self.include_top = checks.flag("include_top", include_top)
        self.padding_is_data = checks.flag("padding_is_data", padding_is_data)
        self.training_record: dict[str, Any] | None = None
        self.provenance = None
        self.transfer: Any = None
        options = {name: getattr(self, name) for name in constructor_arguments(Stem)}
        self.stem = Stem(**{**options, "spec": encoded}, **self.part("stem"))

    def _check_per_step(self) -> None:
        if not self.predicts_steps:
            raise ValueError(
                f"{type(self).__name__} sums a whole sample up, so it cannot do 'sequence_regression'. "
                "Use a model that can, such as mult, mfn or lf_lstm."
            )
        if max(self.strides) > 1 or self.conv_padding != "same":
            raise ValueError("Targets at every step need strides=1 and conv_padding='same'.")

    @classmethod
    def auto_strides(cls, spec: Spec) -> tuple[int, ...]:
        if spec.per_step or not spec.lengths:
            return (1,) * len(spec.streams)
        fewest, most = cls.strided_lengths
        strides = [-(-n // min(max(math.isqrt(n), fewest), most)) if n > cls.long_stream else 1 for n in spec.lengths]
        return (max(strides),) * len(strides) if spec.aligned else tuple(strides)

    @property
    def backbones(self) -> dict[str, keras.Layer]:
        """The models that were given as `encoders`, or the copies that `mmf.train` trained."""
        return {name: part.model for name, part in self.front.parts.items()} if self.front else {}

    @property
    def reads(self) -> tuple[str, ...]:
        """The streams that a prediction depends on."""
        return tuple(self.spec.streams)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        """From the stem's streams, with real steps in front and zeros in the padding, to [batch, fused width]."""
        raise NotImplementedError

    def activations(self, lengths: list[int]) -> int:
        """About how many numbers training keeps for one sample, given the lengths after the strides."""
        raise NotImplementedError

    def default_jit_compile(self) -> bool | str:
        return "auto"

    def part(self, name: str) -> dict[str, Any]:
        """The arguments that every sublayer needs."""
        return {"name": name, "dtype": self.dtype_policy}

    def one_and_others(self, name: str, items: list[Any]) -> tuple[Any, list[Any]]:
        """Splits a list with an item for each stream."""
        index = list(self.spec.streams).index(name)
        return items[index], items[:index] + items[index + 1 :]

    def add_aligner(self, widths: Sequence[int]) -> None:
        """For the constructor of a model that calls `common_steps` on streams of these widths."""
        if self.align == "ctc" and len(widths) > 1:
            self.aligner = CTCAligner(widths, self.max_steps or DEFAULT_MAX_STEPS, **self.part("aligner"))

    def common_steps(self, streams: list[Stream], training: bool | None) -> list[Stream]:
        """The streams on one step axis, as `align` says."""
        if self.aligner is None:
            return streams if self.spec.aligned else resample(streams)
        streams, loss = self.aligner.align(streams, training)
        if training:
            self.add_auxiliary_loss(loss)
        return streams

    def add_auxiliary_loss(self, per_sample: Tensor) -> None:
        """Adds a loss [batch] in training. It keeps its share of the total whatever the units of the targets."""
        loss = ops.mean(ops.cast(per_sample, "float32"))
        if self.include_top and task_of(self.spec).has_units:
            loss = loss * ops.mean(self.head.target_scale.value)
        self.add_loss(loss)

    def finish(self, fused_width: int, dropout: float, hidden_units: int | None = None) -> None:
        """Adds the head: see `Head`. A model's constructor ends with this."""
        if self.align == "ctc" and self.aligner is None:
            raise ValueError(f"{type(self).__name__} needs no common step axis for these streams: leave out `align`.")
        self.fused_width = fused_width
        if self.include_top:
            self.head = Head(self.spec, fused_width, hidden_units, dropout, **self.part("head"))
        self.built = True

    def prepare(self, inputs: Mapping[str, Tensor], training: bool | None) -> list[Stream]:
        """From the model's inputs, through any encoders and the stem, to what `fuse` takes."""
        inputs = self.check_shapes(inputs)
        return self.stem.prepare(self.front.encode(inputs, training) if self.front else inputs, training)

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = None) -> Tensor:
        fused = self.fuse(self.prepare(inputs, training), training)
        result = self.head.score(fused, training) if self.include_top else fused
        return self.stem.put_back(result, inputs) if self.spec.per_step else result

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        if self.spec.per_step:
            sample_weight = self._step_weights(x, y_pred, sample_weight)
        return super().compute_loss(x, y, y_pred, sample_weight, training)

    def _step_weights(self, inputs: Mapping[str, Tensor], outputs: Tensor, given: Tensor | None) -> Tensor:
        """Makes a sample's loss the mean over its real steps, however much padding its batch has."""
        real = ops.cast(full_mask(Stream(outputs, self.stem.real_steps(inputs))), "float32")
        weights = real / ops.maximum(ops.mean(real, axis=1, keepdims=True), 1e-9)
        if given is None:
            return weights
        return weights * ops.reshape(ops.cast(given, "float32"), (ops.shape(real)[0], -1))

    def compute_output_spec(self, inputs: Mapping[str, Any], *args: Any, **kwargs: Any) -> keras.KerasTensor:
        self.check_shapes(inputs)
        rows = inputs[next(iter(self.spec.streams))].shape[: 2 if self.spec.per_step else 1]
        if self.include_top:
            return keras.KerasTensor((*rows, self.spec.num_outputs), "float32")
        return keras.KerasTensor((*rows, self.fused_width), self.compute_dtype)

    def adapt(self, split: Split) -> None:
        """Fits the scaling of the inputs, and of regression targets, to a training split."""
        self.check_split(split.require_samples(), labels=self.include_top)
        self.remember(split)
        if self.front:
            self.front.adapt(self.stem, split.streams)
        else:
            self.stem.adapt(split.streams)
        if self.include_top:
            self.head.adapt(split.target_rows())

    def check_memory(self, batch_size: int, lengths: Mapping[str, int]) -> None:
        lengths = self.front.lengths(lengths) if self.front else lengths
        check_fits(self.activations, batch_size, {name: lengths[name] for name in self.spec.streams}, self.strides)

    def get_config(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in constructor_arguments(type(self)) if name != "encoders"},
            **({"encoders": self.front.to_config()} if self.front else {}),
            "spec": self.spec.to_config(),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "format_version": FORMAT_VERSION,
            "training_record": self.training_record,
            "provenance": self.provenance,
        }

    def get_compile_config(self) -> dict[str, Any]:
        return _without_torch_modules(super().get_compile_config())

    def compile_from_config(self, config: dict[str, Any]) -> None:
        # Another backend's choice would run JAX without compiling, or spend minutes in `torch.compile`.
        jit_compile = not config.get("run_eagerly") and self.default_jit_compile()
        super().compile_from_config({**config, "jit_compile": jit_compile})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "FusionModel":
        encoders = config.get("encoders")
        config = keras.saving.deserialize_keras_object({key: config[key] for key in config if key != "encoders"})
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(f"This model has format {version}, which needs a newer keras_mmfusion.")
        record, trainable = config.pop("training_record"), config.pop("trainable")
        provenance = config.pop("provenance", None)
        if encoders:
            config["encoders"] = Saved(encoders)
        model = cls(Spec.from_config(config.pop("spec")), **config)
        model.training_record, model.provenance = record, provenance
        if not trainable:  # setting True would thaw a frozen encoder
            model.trainable = False
        return model


def _without_torch_modules(config: Any) -> Any:
    """On torch, Keras records its optimisers under a module that does not import where torch is not installed."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: _without_torch_modules(value) for key, value in config.items()}
