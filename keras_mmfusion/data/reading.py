"""The record of how a dataset was read. A dataset shows it, and a model keeps it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from keras_mmfusion.spec import Spec

# Rates that differ by less than this share are the same.
RATE_TOLERANCE = 0.1


@dataclass
class Reading:
    """What each file and column was taken for. The options of `load` overrule any part.

    Attributes:
        format: The format's title.
        columns: For each kind of file, what each column is.
        streams: Whether streams are told by the names of "files" or of "columns", where there is a choice.
        rates: The steps per second of each stream that has a steady clock.
        units: For each stream, the units of its columns, where the files state them.
        options: The options that were given, and that new data for a model takes over.
        task: The task and its outputs, in words.
        split: How the samples were split, in words.
        drawn: Whether the data names no splits, so that they were drawn.
        timed: Whether the samples were cut from files or recordings that `window` applies to.
        sentiment: Whether the target is a sentiment score from -3 to 3.
    """

    format: str = "arrays"
    columns: dict[str, dict[str, str]] = field(default_factory=dict)
    streams: str | None = None
    rates: dict[str, float] = field(default_factory=dict)
    units: dict[str, dict[str, str]] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    task: str = "none"
    split: str = "as the data names it"
    drawn: bool = False
    timed: bool = False
    sentiment: bool = False

    @classmethod
    def of(cls, spec: Spec) -> "Reading":
        return cls(**json.loads(spec.reading or "{}"))

    def to_json(self) -> str:
        return json.dumps(
            asdict(self),
            default=lambda item: (
                item.tolist() if hasattr(item, "tolist") else dict(item) if hasattr(item, "keys") else list(item)
            ),
        )

    def __str__(self) -> str:
        lines = {"format": self.format}
        for kind, columns in self.columns.items():
            by_role: dict[str, list[str]] = {}
            for name, role in columns.items():
                by_role.setdefault(role, []).append(name)
            lines[kind] = "; ".join(f"{_some(names)} = {role}" for role, names in by_role.items())
        lines["rates"] = ", ".join(f"{name} {rate:.4g} Hz" for name, rate in self.rates.items())
        lines["options"] = ", ".join(f"{name}={value!r}" for name, value in self.options.items())
        lines |= {"task": self.task, "split": self.split}
        return "\n".join(f"{name}: {text}" for name, text in lines.items() if text)

    def check_against(self, trained: "Reading") -> None:
        """Refuses samples that were cut in another way than a model's, or that have another rate."""
        if not self.timed or not trained.timed:
            return
        advice = "`mmf.data.load(path, like=model.spec)` reads as in training."
        for name in ("window", "align_to"):
            if (theirs := trained.options.get(name)) and (ours := self.options.get(name)) != theirs:
                raise ValueError(f"The model was trained with {name}={theirs!r}, but the data has {ours!r}. {advice}")
        for name, rate in trained.rates.items():
            if abs(self.rates.get(name, rate) / rate - 1) > RATE_TOLERANCE:
                raise ValueError(
                    f"Stream {name!r} was trained at {rate:.4g} Hz, but the data has {self.rates[name]:.4g}. {advice}"
                )


def _some(names: list[str]) -> str:
    return ", ".join(names) if len(names) < 7 else f"{', '.join(names[:3])} ... {names[-1]} ({len(names)} columns)"
