"""A model's metrics on a split, beside the baseline's."""

import os
from pathlib import Path

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.figures import canvas, scores
from keras_mmfusion.inference.flags import flags_of, warn_of_flags
from keras_mmfusion.inference.scoring import OwnMetrics, Scale, score
from keras_mmfusion.inference.unseen import to_score
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


def evaluate(
    model: FusionModel,
    split: Split | str | os.PathLike[str],
    *,
    batch_size: int = 32,
    metrics: OwnMetrics = None,
    per_output: bool = False,
    sentiment: Scale = None,
    sentiment_target: str | int | None = None,
    include_seen: bool = False,
    plot: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
) -> dict[str, float]:
    """Metrics over the whole split. `baseline_*` always predicts the training split's majority or mean.

    Args:
        model: A zoo model.
        split: Such as `data.test`; or a path, which is read as in training, for its test split.
        batch_size: The most samples that run at once.
        metrics: Your own functions of `(targets, outputs)`, in a list or in a dict by name. Each returns one number.
            For classes, the targets are indices and the outputs are probabilities.
        per_output: Whether to add the scores of each class, label or target, under keys such as "f1/happy".
        sentiment: Whether to add the sentiment accuracies, for scores from -3 to 3; or the ends of another scale,
            such as (1, 5). By default they are added for the files and presets of MOSI and MOSEI.
        sentiment_target: Which of several targets is that score, by name or place. The default is "sentiment".
        include_seen: Whether to score samples that the model was trained on, or whose group it was. By default
            they are left out of any split but `train`. If some are scored, `seen` is their number.
        plot: A .png, .svg or .pdf file for a confusion matrix or, for regression, a scatter plot.
        overwrite: Whether to replace that file.

    Returns:
        Numbers by name, starting with `samples`. A metric that these samples do not define is left out. If some
            samples are unlike the training data, `flagged` is their number.
    """
    checks.positive("batch_size", batch_size)
    if plot is not None:
        canvas.check_destination(Path(plot), overwrite)
    model, split, seen = to_score(model, split, include_seen)
    outputs, found = score(
        model,
        split,
        batch_size,
        metrics=metrics,
        per_output=per_output,
        sentiment=sentiment,
        sentiment_target=sentiment_target,
    )
    split = split.like(model.spec)
    warn_of_flags(flags := flags_of(model, split.streams))
    counts = {"seen": seen, "flagged": sum(map(bool, flags))}
    if plot is not None:
        task = task_of(model.spec)
        title = f"{len(split):,} samples" + (f", accuracy {found['accuracy']:.1%}" if "accuracy" in found else "")
        truth, predicted = task.decide(split.target_rows(), outputs)
        canvas.save(getattr(scores, task.figure)(truth, predicted, task.output_names(model.spec), title), Path(plot))
    return {"samples": len(split), **found, **{name: count for name, count in counts.items() if count}}
