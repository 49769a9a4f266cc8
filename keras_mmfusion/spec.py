"""Streams, task and class names: what the data and the models share."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from keras_mmfusion import checks

# An image's height, width and channels.
Frame = tuple[int, int, int]


def mask_key(stream: str) -> str:
    return f"{stream}_mask"


@dataclass(frozen=True)
class Spec:
    """Describes a problem.

    Attributes:
        streams: Each stream's name and width, in the model's order. A frame's shape in place of a width goes to
            `frames`, and the width becomes its number of values.
        task: One of `tasks.TASKS`.
        num_outputs: The number of targets, classes or labels.
        class_names: A name for each output, if known.
        aligned: Whether step i of every stream is the same moment.
        lengths: Each stream's usual length, if known. It guides speed, and never changes a result.
        feature_names: The names of the columns, for the streams that have them.
        extractors: The config of each stream that was made from raw text, sound or video: see `mmf.features`.
        reading: How the data was read, as JSON: see `Dataset.reading`. Specs that differ only in it are equal.
        frames: The height, width and channels of each stream whose steps are images.
    """

    streams: dict[str, int]
    task: str = "regression"
    num_outputs: int = 1
    class_names: tuple[str, ...] | None = None
    aligned: bool = False
    lengths: tuple[int, ...] | None = None
    feature_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    extractors: dict[str, dict[str, Any]] = field(default_factory=dict)
    reading: str | None = field(default=None, compare=False, repr=False)
    frames: dict[str, Frame] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.streams:
            raise ValueError("There are no streams: give a dict from each stream's name to its data or width.")
        self._settle_frames()
        for name, width in self.streams.items():
            if not isinstance(name, str) or not name or name.endswith("_mask"):
                raise ValueError(f"A stream's name must be text that does not end in '_mask', but is {name!r}.")
            checks.positive(f"the width of {name}", width)
        checks.positive("num_outputs", self.num_outputs)
        checks.flag("aligned", self.aligned)
        if self.class_names is not None and len(self.class_names) != self.num_outputs:
            raise ValueError(f"There are {len(self.class_names)} class names for {self.num_outputs} outputs.")
        for name, columns in self.feature_names.items():
            if len(columns) != self.streams.get(name, len(columns)):
                raise ValueError(f"There are {len(columns)} feature names for {name!r} in the streams {self.streams}.")
        for name, config in self.extractors.items():
            if not isinstance(config, dict) or "kind" not in config:
                raise ValueError(f"The extractor of stream {name!r} must be given by its config, but is {config!r}.")

    def _settle_frames(self) -> None:
        shapes: dict[str, Any] = {name: x for name, x in self.streams.items() if isinstance(x, tuple | list)}
        frames = {
            name: tuple(checks.positive(f"a side of the frames of {name}", side) for side in frame)
            for name, frame in (self.frames | shapes).items()
            if name in self.streams
        }
        streams = {**self.streams, **{name: math.prod(frames[name]) for name in shapes}}
        for name, frame in frames.items():
            if len(frame) != 3 or math.prod(frame) != streams[name]:
                raise ValueError(
                    f"The frames of {name!r} must be (height, width, channels), with {streams[name]} values in all, "
                    f"but are {frame}."
                )
        object.__setattr__(self, "streams", streams)
        object.__setattr__(self, "frames", frames)

    @property
    def step_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one step of each stream: (features,), or a frame's."""
        return {name: self.frames.get(name, (width,)) for name, width in self.streams.items()}

    @property
    def per_step(self) -> bool:
        """Whether every step has targets of its own."""
        return self.task == "sequence_regression"

    def one_stream(self, option: str, name: str | None) -> str:
        """The stream that an option names; by default the first."""
        return next(iter(self.streams)) if name is None else checks.one_of(option, name, self.streams)

    def to_config(self) -> dict[str, Any]:
        # Pairs, because the order of the streams fixes the weights and must survive any JSON tool.
        config = {**asdict(self), "streams": [[name, int(width)] for name, width in self.streams.items()]}
        del config["reading"]
        # Left out when empty, so that the records of earlier runs still match.
        if named := config.pop("feature_names"):
            config["feature_names"] = [[name, list(columns)] for name, columns in named.items()]
        if extractors := config.pop("extractors"):
            config["extractors"] = [list(pair) for pair in extractors.items()]
        if frames := config.pop("frames"):
            config["frames"] = [[name, list(frame)] for name, frame in frames.items()]
        return config

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "Spec":
        tuples = {key: config[key] and tuple(config[key]) for key in ("class_names", "lengths")}
        named = {name: tuple(columns) for name, columns in config.get("feature_names", ())}
        extractors = {name: dict(each) for name, each in config.get("extractors", ())}
        by_stream = {"streams": dict(config["streams"]), "feature_names": named, "extractors": extractors}
        return cls(**{**config, **tuples, **by_stream, "frames": dict(config.get("frames", ()))})

    def per_stream(self, option: str, value: Any, default: int = 1) -> tuple[int, ...]:
        """Expands an option that is one number, a dict by stream name, or a number for each stream."""
        if isinstance(value, Mapping):
            for name in value:
                checks.one_of(f"a key of {option}", name, self.streams)
            value = [value.get(name, default) for name in self.streams]
        elif isinstance(value, str) or not isinstance(value, Sequence):
            value = [value] * len(self.streams)
        if len(value) != len(self.streams):
            raise ValueError(f"`{option}` has {len(value)} entries for the streams {list(self.streams)}.")
        return tuple(checks.positive(option, item) for item in value)

    def check_keys(self, keys: Collection[str]) -> None:
        expected = list(self.streams)
        unknown = [key for key in keys if key not in expected and key not in map(mask_key, expected)]
        missing = [name for name in expected if name not in keys]
        if unknown or missing:
            faults = [f"{kind} {names}" for kind, names in (("unknown", unknown), ("missing", missing)) if names]
            raise ValueError(
                f"Wrong streams ({'; '.join(faults)}): expected {expected}, each with an optional "
                f"'<name>_mask', but got {list(keys)}."
            )

    def check_extractors(self, data: "Spec") -> None:
        """Refuses features that were extracted in another way: they can have our width and another meaning."""
        for name, ours in self.extractors.items():
            theirs = data.extractors.get(name, ours)
            for key in (key for key in {"kind": None, **ours, **theirs} if ours.get(key) != theirs.get(key)):
                raise ValueError(
                    f"Stream {name!r} was extracted with {key}={ours.get(key)!r} for the model, but with "
                    f"{key}={theirs.get(key)!r} in the data. `mmf.extract(table, like=model.spec)` uses the model's."
                )

    def check_names(self, data: "Spec", labels: bool = True) -> None:
        """Refuses data whose columns or, with `labels`, classes would be matched to ours by position, wrongly."""
        self.check_extractors(data)
        advice = "`split.like(model.spec)` matches them by name."
        for name, columns in self.feature_names.items():
            for index, (ours, theirs) in enumerate(zip(columns, data.feature_names.get(name, ()), strict=False)):
                if ours != theirs:
                    raise ValueError(
                        f"Column {index} of stream {name!r} is {ours!r} for the model, but {theirs!r} in the data. "
                        + advice
                    )
        if not labels or not data.class_names or self.task != data.task:
            return
        if self.class_names and self.class_names[: data.num_outputs] != data.class_names:
            raise ValueError(
                f"The model's classes are {list(self.class_names)}, but the data's are {list(data.class_names)}. "
                + advice
            )
        if not self.class_names and data.num_outputs < self.num_outputs:
            raise ValueError(
                f"The model's {self.num_outputs} classes have no names, so it is not known which of them "
                f"{list(data.class_names)} are. Give the data `class_names` for all of them, in the model's order."
            )

    def check_inputs(self, inputs: Any) -> None:
        """Checks the keys and the known dimensions of a batch of arrays or tensors."""
        if not isinstance(inputs, Mapping):
            raise ValueError(
                f"Inputs must be a dict with the streams {list(self.streams)}, but are a {type(inputs).__name__}."
            )
        self.check_keys(inputs)
        shapes = {key: _shape(key, value) for key, value in inputs.items()}
        for name, step in self.step_shapes.items():
            shape, mask = shapes[name], shapes.get(mask_key(name))
            if shape[2:] not in (step, (self.streams[name],), (None,)):
                wanted = ", ".join(map(str, step))
                raise ValueError(f"Stream {name!r} must have shape [batch, steps, {wanted}], but has {shape}.")
            if shape[1] == 0:
                raise ValueError(f"Stream {name!r} has no steps. Give a missing stream one step and a zero mask.")
            if mask is not None:
                checks.check_mask(repr(mask_key(name)), mask, shape)
        rows, steps = ({name: shapes[name][axis] for name in self.streams} for axis in (0, 1))
        if checks.differ(rows.values()):
            raise ValueError(f"The streams have different numbers of samples: {rows}.")
        if self.aligned and checks.differ(steps.values()):
            raise ValueError(f"Aligned streams must have the same number of steps, but have {steps}.")


def _shape(key: str, value: Any) -> tuple[int | None, ...]:
    if not hasattr(value, "shape"):
        raise ValueError(
            f"{key!r} must be an array or a tensor, but is a {type(value).__name__}. "
            "`mmf.predict` and `mmf.data.from_arrays` take ragged lists and None."
        )
    return tuple(value.shape)
