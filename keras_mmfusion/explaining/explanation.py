"""The result of `mmf.explain`."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import checks, extras
from keras_mmfusion.explaining import drawing
from keras_mmfusion.explaining.influence import Influence
from keras_mmfusion.explaining.internals import Internals
from keras_mmfusion.figures import canvas
from keras_mmfusion.files import atomic_write, check_free
from keras_mmfusion.tables import text_table
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

ARRAYS = "arrays.npz"


class Explanation:
    """What a model did with one sample. Printed, it is the prediction and a table of the streams' influence.

    Attributes:
        arrays: NumPy arrays by name, such as "output", "dropped/audio" and "attention/text/audio".
        steps: For each array of the model's internals, a `StepAxis` for each of its last axes: the `positions` in the
            input, and the `words` if they are known.
        prediction: The output, in words.
        changes: For each stream, the change in the result when it is "dropped", and the mean change when "noisy".
        measure: What those changes are, in words.
        figures: The names that `figure` takes.
    """

    def __init__(self, model: FusionModel, influence: Influence, internals: Internals) -> None:
        self.arrays = {
            "output": influence.output,
            **{f"dropped/{name}": output for name, output in influence.dropped.items()},
            **{f"noisy/{name}": outputs for name, outputs in influence.noisy.items()},
            **{"/".join(name): internal.values for name, internal in internals.items()},
        }
        self.steps = {"/".join(name): internal.steps for name, internal in internals.items()}
        self.prediction, self.measure, change = _reading(model, influence.output)
        dropped = {name: change(output) for name, output in influence.dropped.items()}
        noisy = {name: [change(output) for output in outputs] for name, outputs in influence.noisy.items()}
        self.changes = {name: {"dropped": value} for name, value in dropped.items()}
        for name, values in noisy.items():
            self.changes[name]["noisy"] = float(np.mean(values))
        self._painters: dict[str, Callable[[], Any]] = {
            "streams": partial(drawing.streams, dropped, noisy, self.prediction, self.measure),
            **drawing.painters(internals, getattr(model, "beta", 0.0)),
        }
        self.figures = list(self._painters)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[checks.one_of("name", name, self.arrays)]

    def __repr__(self) -> str:
        rows = [[canvas.short(name, 40), *(f"{x:+.4f}" for x in row.values())] for name, row in self.changes.items()]
        return f"Prediction: {self.prediction}\nThe {self.measure}:\n" + text_table([["", "dropped", "noisy"], *rows])

    def figure(self, name: str = "streams") -> Any:
        """Draws one of `figures`, and returns it as a matplotlib `Figure`."""
        return self._painters[checks.one_of("name", name, self.figures)]()

    def save(
        self, folder: str | os.PathLike[str], *, figures: Sequence[str] | None = None, overwrite: bool = False
    ) -> list[Path]:
        """Writes `arrays.npz` and a PNG file for each figure, and returns their paths.

        Args:
            folder: It is made if need be. Other files in it stay.
            figures: The ones to draw. The default is all or, without matplotlib, none and a warning.
            overwrite: Whether to replace files of these names.
        """
        if figures is None and not canvas.can_draw():
            warnings.warn(
                f"Only the arrays are saved. {extras.missing('A figure', 'plots', 'matplotlib')}", stacklevel=2
            )
            figures = []
        chosen = self.figures if figures is None else [figures] if isinstance(figures, str) else figures
        pictures = {checks.one_of("figures", name, self.figures): Path(folder, f"{name}.png") for name in chosen}
        paths = [Path(folder, ARRAYS), *pictures.values()]
        check_free(paths, overwrite)
        if pictures:
            canvas.require_matplotlib()
        labels: dict[str, Any] = {
            f"{kind}/{axis}/{name}": np.array(values)
            for name, axes in self.steps.items()
            for axis, steps in enumerate(axes, start=-len(axes))
            for kind, values in (("positions", steps.positions), ("words", steps.words))
            if values is not None
        }
        with atomic_write(paths[0]) as scratch:
            np.savez(scratch, **{**labels, **self.arrays})
        for name, path in pictures.items():
            canvas.save(self.figure(name), path)
        return paths


def _reading(model: FusionModel, output: np.ndarray) -> tuple[str, str, Callable[[np.ndarray], float]]:
    """The output in words; and how to tell another output's change from it in one number, in words and as code."""
    spec = model.spec
    names = [canvas.short(name, 40) for name in task_of(spec).output_names(spec)]
    if model.include_top and task_of(spec).exclusive:
        best = int(output.argmax())
        measure = f"change in the probability of {names[best]}"
        return f"{names[best]}, with probability {output[best]:.2f}", measure, lambda x: float(x[best] - output[best])
    if output.shape == (1,):
        return f"{output[0]:.4g}", "change in the prediction", lambda x: float(x[0] - output[0])
    if model.include_top and output.ndim == 1 and len(output) <= 4:
        text = ", ".join(f"{name} {value:.3g}" for name, value in zip(names, output, strict=True))
    else:
        text = f"{' x '.join(map(str, output.shape))} outputs"

    def distance(other: np.ndarray) -> float:
        differences = np.abs(other - output)
        return float(differences[np.isfinite(differences)].mean()) if np.isfinite(differences).any() else 0.0

    return text, "mean absolute change of the outputs", distance
