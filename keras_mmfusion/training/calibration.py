"""Makes a trained model as confident as it is right, with one factor on its scores. No prediction changes."""

import numpy as np
from keras import ops

from keras_mmfusion.data import Split
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.layers.base import MapLayer
from keras_mmfusion.tasks import Task, task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

_LOG_FACTORS = np.linspace(-2, 2, 41)
# How far the factor's logarithm is expected to be from 0. It holds the factor back where samples are few or all right.
_PRIOR_DEVIATION = 0.6
_MOST_SAMPLES = 4000
_TINY = 1e-7


def calibrate(model: FusionModel, held_out: Split) -> None:
    """The factor goes into the output layers' weights, so every saved or exported copy has it."""
    task = task_of(model.spec)
    if task.has_units or not len(held_out) or not (layers := _output_layers(model)):
        return
    held_out = held_out.select(np.sort(np.random.default_rng(0).permutation(len(held_out))[:_MOST_SAMPLES]))
    outputs = model_outputs(model, held_out, 32).astype("float64")
    scores = np.log(np.maximum(outputs, 1e-38)) - (0 if task.exclusive else np.log(np.maximum(1 - outputs, _TINY)))
    factor = confidence_factor(task, scores, held_out.target_rows())
    for layer in layers:
        for name in (name for name in layer.kernels if name.startswith("output")):
            for variable in (layer.kernels[name], layer.biases[name]):
                variable.assign(variable.numpy() * np.float32(factor))


def confidence_factor(task: Task, scores: np.ndarray, targets: np.ndarray) -> float:
    """The likely factor on scores [samples, outputs] that makes a confidence the chance of being right."""
    losses = []
    for factor in np.exp(_LOG_FACTORS):
        outputs = task.activation(ops.convert_to_tensor(factor * scores, "float32"))
        outputs = ops.convert_to_numpy(outputs).astype("float64")
        if task.exclusive:
            chance, truth = outputs.max(axis=1, keepdims=True), scores.argmax(axis=1)[:, None] == targets
        else:
            chance, truth = outputs, targets
        # Among new people a sure answer is sometimes wrong, and one such must not make every answer unsure.
        likelihood = 0.005 + 0.99 * (truth * chance + (1 - truth) * (1 - chance))
        losses.append(-np.nansum(np.log(likelihood)) / likelihood.shape[1])
    loss = np.array(losses) + (_LOG_FACTORS / _PRIOR_DEVIATION) ** 2 / 2
    weights = np.exp(loss.min() - loss)
    return float(np.exp(weights @ _LOG_FACTORS / weights.sum()))


def _output_layers(model: FusionModel) -> list[MapLayer]:
    """Those whose `output` maps add up to the scores."""
    return [getattr(model, name) for name in ("head", "stream_heads", "level_head") if hasattr(model, name)]
