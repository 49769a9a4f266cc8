"""The base of every zoo model. It keeps the contract, so that a model only has to fuse clean streams."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.layers.inner.alignment import DEFAULT_MAX_STEPS, CTCAligner
from keras_mmfusion.layers.inner.head import Head
from keras_mmfusion.layers.inner.stem import Prepared, Stem, raw_streams
from keras_mmfusion.layers.inner.stream_heads import LevelHead, StreamHeads
from keras_mmfusion.layers.inner.temporal_encoder import FEW_FEATURES, Summary
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.ops.timing import resample
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.encoders.stream_encoders import Encoders, Saved, StreamEncoders
from keras_mmfusion.zoo.guarded_model import GuardedModel
from keras_mmfusion.zoo.known_targets import known_only
from keras_mmfusion.zoo.memory import check_fits
from keras_mmfusion.zoo.migrations import MODEL_FORMAT, current_options
from keras_mmfusion.zoo.strides import auto_strides

PerStream = int | Mapping[str, int] | Sequence[int]
# The weight in the loss of the streams' own heads, together.
_OWN_LOSS = 0.5
_OWN_ESTIMATES = 0.2
# A training call's losses, on their way to `compute_loss`, which alone has the labels.
_pending = threading.local()


class FusionModel(GuardedModel):
    """Takes a dict of streams [batch, steps, features], each with an optional `<name>_mask` [batch, steps].

    A stream of images is [batch, steps, height, width, channels].

    Args:
        spec: The streams and the task. Builders make it from their first argument.
        encoders: A Keras model for any stream, which then takes that model's input: token ids, say. Its trainable
            weights are trained, at the builder's `encoder_learning_rate`. See docs/fine-tuning.md.
        plain: If True, the papers' form: the streams are only scaled, and have no encoders or heads of their own.
            That is the default for targets at every step, and wherever an option of the plain form is given.
        stem_width: The width of each raw stream's convolutional encoder.
        frame_width: The features that a small convolutional network makes of each image, in a stream that has no
            encoder of yours. With 0 there is no such network, and the pixels are the features.
        kernel_size: The steps that each stream's first convolution sees: one number, or a dict by stream.
        strides: The steps of a stream for each that is fused, in the same form; or "auto", which shortens long
            streams. The default is "auto", but 1 in the plain form.
        augment: Whether training crops and stretches samples, and varies the gain and angle of raw streams. By
            default it does, unless the targets are quantities, which those changes could alter.
        rare_classes: How far rare classes and labels are favoured, from 0, which suits accuracy, to 1, which
            suits the mean recall. The default is 0.6, but 0 in the plain form.
        stream_dropout: The rate at which training hides a whole stream of a sample from the fusion. The default
            is 0.15, or 0.3 with `encoders`, which would otherwise do all the work.
        offset_noise: Training shifts each feature of a sample by a random constant, of this many standard
            deviations. It helps only where a sample's level says nothing about its label.
        conv_padding: "same"; or, in the plain form, "valid" to keep only whole windows.
        align: How a model that needs a common step axis gets one. "resample" is linear interpolation, and "ctc"
            learns to map the other streams onto the first one's steps.
        max_steps: With "ctc", the most steps of that axis; 50 by default. A longer first stream is averaged down.
        movement: In the plain form, whether the model also sees how much each feature changes from step to step.
            The default is True only for targets at every step.
        spread: In the plain form, whether it also sees how much each feature varies within a stride.
        balance: In the plain form, whether a stream of more than 64 features is scaled by 64 / its width, so that
            it does not drown the others. One of more than 256 then gets no movement, spread or offset noise.
        include_top: If False, the model returns the fused vector.
        padding_is_data: True for imported weights that were trained on unmasked padding. Such a model
            refuses datasets whose padding was removed.

    Attributes:
        training_record: What `mmf.train` recorded, or None. It is saved with the model.
        transfer: After `weights=`, the parts that were `kept` and those that are `fresh`; otherwise None.
    """

    # The fewest and the most steps that strides="auto" leaves of a long stream that has no encoder.
    strided_lengths = (12, 64)
    # The default `kernel_size` of a stream that has no encoder.
    plain_kernel_size = 1
    # The options whose values are streams' names.
    stream_options: tuple[str, ...] = ()
    fewest_streams = 2
    # Whether `fuse` returns [batch, steps, fused width] when the task has targets at every step.
    predicts_steps = False

    def __init__(
        self,
        spec: Spec,
        *,
        encoders: Encoders | None = None,
        plain: bool | None = None,
        stem_width: int = 32,
        frame_width: int = 32,
        kernel_size: PerStream | None = None,
        strides: PerStream | str | None = None,
        augment: bool | None = None,
        rare_classes: float | None = None,
        stream_dropout: float | None = None,
        offset_noise: float = 0.0,
        conv_padding: str = "same",
        align: str = "resample",
        max_steps: int | None = None,
        movement: bool | None = None,
        spread: bool = False,
        balance: bool | None = None,
        include_top: bool = True,
        padding_is_data: bool = False,
        **kwargs: Any,
    ) -> None:
        reads = tuple(kwargs.pop("reads", spec.streams))
        # Raw values are scaled in float32 before mixed precision rounds them.
        super().__init__(**{**kwargs, "autocast": False})
        if len(spec.streams) < self.fewest_streams:
            raise ValueError(f"{type(self).__name__} fuses two or more streams, but got {list(spec.streams)}.")
        has_units = task_of(spec).has_units
        self.spec = spec
        self._reads = reads
        self.front = None if encoders in (None, {}) else StreamEncoders(spec, encoders, name="front")
        encoded = self.front.encoded_spec if self.front else spec
        if plain is None:
            plain = bool(spec.per_step or movement is not None or spread or balance or conv_padding == "valid")
        self.plain = checks.flag("plain", plain)
        self.movement = checks.flag("movement", spec.per_step if movement is None else movement)
        self.spread = checks.flag("spread", spread)
        self.balance = checks.flag("balance", spec.per_step if balance is None else balance)
        self.conv_padding = checks.one_of("conv_padding", conv_padding, ("same", "valid"))
        self.augment = checks.flag("augment", not (plain or has_units) if augment is None else augment)
        self._check_form()
        self.stem_width = checks.positive("stem_width", stem_width)
        self.frame_width = 0 if frame_width == 0 else checks.positive("frame_width", frame_width)
        convolved = [] if plain else [name for name in reads if self._is_raw(name)]
        usual_kernels = [
            self.plain_kernel_size if name not in convolved else 5 if width <= FEW_FEATURES else 1
            for name, width in spec.streams.items()
        ]
        self.kernel_size = _per_stream(spec, "kernel_size", kernel_size, usual_kernels)
        usual_strides = auto_strides(encoded, convolved, self.strided_lengths)
        if plain and strides != "auto":
            usual_strides = (1,) * len(spec.streams)
        self.strides = _per_stream(spec, "strides", None if strides == "auto" else strides, usual_strides)
        if spec.aligned and len(set(self.strides)) > 1:
            raise ValueError(f"Aligned streams share one stride, but `strides` is {strides}.")
        self.align = checks.one_of("align", align, ("resample", "ctc"))
        if align == "ctc" and spec.aligned:
            raise ValueError("The streams are aligned already, so there is nothing for align='ctc' to learn.")
        if align != "ctc" and max_steps is not None:
            raise ValueError("`max_steps` has an effect only with align='ctc'.")
        self.max_steps = None if max_steps is None else checks.positive("max_steps", max_steps)
        self.aligner: CTCAligner | None = None
        if spec.per_step:
            self._check_per_step()
        usual_favour = 0.0 if plain or has_units else 0.6
        self.rare_classes = checks.non_negative("rare_classes", usual_favour if rare_classes is None else rare_classes)
        if stream_dropout is None:
            stream_dropout = 0.3 if self.front else 0.15
        self.stream_dropout = checks.rate("stream_dropout", stream_dropout)
        self.offset_noise = checks.non_negative("offset_noise", offset_noise)
        self.include_top = checks.flag("include_top", include_top)
        self.padding_is_data = checks.flag("padding_is_data", padding_is_data)
        self.training_record: dict[str, Any] | None = None
        self.provenance = None
        self.transfer: Any = None
        derived: dict[str, Any] = {
            "spec": encoded,
            "convolved": convolved,
            "summarized": () if plain or not include_top else reads,
        }
        derived["balance"] = self.balance or not plain  # for a pretrained encoder's features
        options = {name: getattr(self, name) for name in constructor_arguments(Stem) if name not in derived}
        self.stem = Stem(**options | derived, **self.part("stem"))

    def _is_raw(self, name: str) -> bool:
        """What a pretrained encoder made needs only a linear map."""
        return name in raw_streams(self.spec) and name not in self.backbones

    def _check_form(self) -> None:
        if self.plain and self.augment:
            raise ValueError("`augment` works on the streams' encoders, which the plain form does not have.")
        needs = {
            "`movement`": self.movement,
            "`spread`": self.spread,
            "`balance`": self.balance,
            "conv_padding='valid'": self.conv_padding == "valid",
            "Predicting at every step": self.spec.per_step,
        }
        if not self.plain and (found := [what for what in needs if needs[what]]):
            raise ValueError(f"{found[-1]} belongs to the plain form, but `plain` is False.")

    def _check_per_step(self) -> None:
        if not self.predicts_steps:
            raise ValueError(
                f"{type(self).__name__} sums a whole sample up, so it cannot do 'sequence_regression'. "
                "Use a model that can, such as mult, mfn or lf_lstm."
            )
        if max(self.strides) > 1 or self.conv_padding != "same":
            raise ValueError("Targets at every step need strides=1 and conv_padding='same'.")

    @classmethod
    def check_size(cls, spec: Spec, options: Mapping[str, Any]) -> None:
        """Raises, before any weight is made, if a builder's model would be too large to train."""

    @classmethod
    def stream_groups(cls, spec: Spec, options: Mapping[str, Any]) -> dict[str, list[tuple[str, ...]]]:
        """For each part whose weights have a group on axis 1 for some streams together, each group's streams."""
        return {}

    @property
    def backbones(self) -> dict[str, keras.Layer]:
        """The models that were given as `encoders`, or the copies that `mmf.train` trained."""
        return {name: part.model for name, part in self.front.parts.items()} if self.front else {}

    @property
    def reads(self) -> tuple[str, ...]:
        """The streams that a prediction depends on. A subclass that reads fewer than all passes `reads`."""
        return self._reads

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

    def add_loss_on_labels(self, loss: Callable[[Mapping[str, Tensor], Tensor], Tensor]) -> None:
        """Adds to this training call's loss: a function from the batch's inputs and labels to a loss [batch]."""
        vars(_pending).setdefault(str(id(self)), []).append(loss)

    def losses_of_heads(self, labels: Tensor, scores: Tensor) -> Tensor:
        """The task's loss [heads, batch] for further heads' scores [heads, batch, outputs], scaled as the head's."""
        return task_of(self.spec).loss_of_scores(labels, self.head.in_units(self.head.in_training(scores)))

    def finish(self, fused_width: int, dropout: float, hidden_units: int | None = None) -> None:
        """Adds the head: see `Head`. A model's constructor ends with this."""
        if self.align == "ctc" and self.aligner is None:
            raise ValueError(f"{type(self).__name__} needs no common step axis for these streams: leave out `align`.")
        self.fused_width = fused_width
        if self.include_top:
            self.head = Head(self.spec, fused_width, hidden_units, dropout, self.rare_classes, **self.part("head"))
        if widths := self.stem.summary_widths:
            self.stream_heads = StreamHeads(widths, self.spec.num_outputs, **self.part("stream_heads"))
        if widths_of_levels := self.stem.level_widths:
            self.level_head = LevelHead(widths_of_levels, self.spec.num_outputs, **self.part("level_head"))
        self.built = True

    def prepare(self, inputs: Mapping[str, Tensor], training: bool | None) -> Prepared:
        """From the model's inputs, through any encoders and the stem, to what `fuse` takes."""
        inputs = self.with_flat_frames(self.check_shapes(inputs))
        return self.stem.prepare(self.front.encode(inputs, training) if self.front else inputs, training)

    def call(self, inputs: Mapping[str, Tensor], training: bool | None = None) -> Tensor:
        streams, summaries, kept = self.prepare(inputs, training)
        vars(_pending).clear()  # an earlier call's losses belong to another batch
        result = self.fuse(streams, training)
        if self.include_top:
            result = self.head.activate(self._scores(result, summaries, kept, training))
        return self.stem.put_back(result, inputs) if self.spec.per_step else result

    def _scores(self, fused: Tensor, summaries: dict[int, Summary], kept: Tensor, training: bool | None) -> Tensor:
        """The head's scores, plus those of the streams' own heads."""
        scores = self.head.scores(fused, training)
        if self.stem.level_widths:
            scores = scores + self.level_head.scores(summaries, kept)
        if self.stem.summarized:
            own = self.stream_heads.scores(summaries)
            shown = own if kept is None else own * ops.stack([kept[index] for index in summaries])
            # Evidence for a class adds up. Estimates of a quantity do not, and a useless stream's would be pure noise.
            share = _OWN_ESTIMATES / len(summaries) if task_of(self.spec).has_units else len(summaries) ** -0.5
            scores = scores + share * ops.sum(shown, axis=0)
            if training:
                present = ops.stack([summary.present[:, 0] for summary in summaries.values()])
                self.add_loss_on_labels(partial(self._own_losses, scores, own, present))
        return self.head.in_training(scores) if training else scores

    def compute_loss(
        self, x: Any = None, y: Any = None, y_pred: Any = None, sample_weight: Any = None, training: bool = True
    ) -> Tensor:
        real = full_mask(Stream(y_pred, self.stem.real_steps(x))) if self.spec.per_step else None
        given = y, y_pred, sample_weight
        loss = super().compute_loss(x, *(given if task_of(self.spec).exclusive else known_only(*given, real)), training)
        pending = vars(_pending).pop(str(id(self)), [])
        # A user's own loss may take labels of another form.
        if training and pending and self.loss == task_of(self.spec).loss:
            rows = sum(added(x, y) for added in pending)
            # Reduced by Keras, so that sample weights and several devices count as they do in the main loss.
            weights = None if sample_weight is None else ops.reshape(sample_weight, (-1,))
            loss = loss + _RowLosses(name="own_losses")(rows, rows, weights)
        return loss

    def _own_losses(self, scores: Tensor, own: Tensor, present: Tensor, inputs: Any, labels: Tensor) -> Tensor:
        """The loss of each stream's own head, and label smoothing."""
        smoothing = [task_of(self.spec).smoothing_loss(self.head.in_training(x)) for x in (own, scores)]
        return _OWN_LOSS * ops.mean((self.losses_of_heads(labels, own) + smoothing[0]) * present, axis=0) + smoothing[1]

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
        if self.stem.level_widths:
            self.level_head.adapt(self.stem.levels(split.streams))

    def check_memory(self, batch_size: int, lengths: Mapping[str, int]) -> None:
        lengths = self.front.lengths(lengths) if self.front else lengths
        lengths = {name: lengths[name] for name in self.spec.streams}
        encoding = self.stem.activations(list(lengths.values()))
        weights = sum(math.prod(weight.shape) for weight in self.trainable_weights)
        check_fits(lambda steps: encoding + self.activations(steps), weights, batch_size, lengths, self.strides)

    def get_config(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in constructor_arguments(type(self)) if name != "encoders"},
            **({"encoders": self.front.to_config()} if self.front else {}),
            "spec": self.spec.to_config(),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
            "format_version": MODEL_FORMAT,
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
        version = config.pop("format_version")
        config = current_options(config, version, MODEL_FORMAT)
        record, trainable = config.pop("training_record"), config.pop("trainable")
        provenance = config.pop("provenance", None)
        if encoders:
            config["encoders"] = Saved(encoders)
        model = cls(Spec.from_config(config.pop("spec")), **config)
        model.training_record, model.provenance = record, provenance
        if not trainable:  # setting True would thaw a frozen encoder
            model.trainable = False
        return model


class _RowLosses(keras.losses.Loss):
    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        return y_pred


def _per_stream(spec: Spec, option: str, value: Any, usual: Sequence[int]) -> tuple[int, ...]:
    """An option for each stream, with its usual value wherever none is stated."""
    if value is None or isinstance(value, Mapping):
        value = {**dict(zip(spec.streams, usual, strict=True)), **(value or {})}
    return spec.per_stream(option, value)


def _without_torch_modules(config: Any) -> Any:
    """On torch, Keras records its optimisers under a module that does not import where torch is not installed."""
    if not isinstance(config, dict):
        return config
    if str(config.get("module")).startswith("keras.src.backend.torch.optimizers"):
        config = {**config, "module": "keras.optimizers", "registered_name": None}
    return {key: _without_torch_modules(value) for key, value in config.items()}
