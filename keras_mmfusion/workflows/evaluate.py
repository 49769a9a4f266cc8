"""A model's metrics on a split, beside the baseline's."""

import os
from pathlib import Path

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.figures import canvas, scores
from keras_mmfusion.inference.outputs import require_zoo_model
from keras_mmfusion.inference.scoring import score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def evaluate(
    model: FusionModel,
    split: Split,
    *,
    batch_size: int = 32,
    sentiment: bool | None = None,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Metrics over the whole split. `baseline_*` always predicts the training split's majority or mean.

    Args:
        model: A zoo model.
        split: Such as `data.test`.
        batch_size: The most samples that run at once.
        sentiment: Whether to add the sentiment accuracies. By default they are added for one target that
            takes both signs and stays within -3 to 3.
        plot: A .png, .svg or .pdf file for a confusion matrix or, for regression, a scatter plot.
        overwrite: Whether to replace that file.
    """
    if not isinstance(split, Split):
        raise ValueError(f"Give a split, such as `data.test`, not a {type(split).__name__}.")
    if not require_zoo_model(model).include_top:
        raise ValueError("The model was built with include_top=False, so it has no predictions to score.")
    checks.positive("batch_size", batch_size)
    if plot is not None:
        canvas.check_destination(Path(plot), overwrite)
    truth, predicted, results = score(model, split, batch_size, sentiment)
    if plot is not None:
        title = f"{len(split):,} samples" + (f", accuracy {results['accuracy']:.1%}" if "accuracy" in results else "")
        draw = getattr(scores, task_of(model.spec).figure)
        canvas.save(draw(truth, predicted, scores.output_names(model.spec), title), Path(plot))
    return results
