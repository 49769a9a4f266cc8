"""Multimodal sequence fusion for Keras 3."""

from keras_mmfusion import backend_choice  # noqa: F401  (must come before Keras loads)

# isort: split
from keras_mmfusion import data, features, interop, layers, zoo
from keras_mmfusion.tuning.search_space import search_space as _search_space
from keras_mmfusion.version import __version__
from keras_mmfusion.workflows.compare import compare
from keras_mmfusion.workflows.evaluate import evaluate
from keras_mmfusion.workflows.explain import explain
from keras_mmfusion.workflows.export import export
from keras_mmfusion.workflows.extract import extract
from keras_mmfusion.workflows.predict import predict
from keras_mmfusion.workflows.train import train
from keras_mmfusion.workflows.tune import tune

zoo.search_space = _search_space  # its public place, though the zoo is below tuning

__all__ = [
    "__version__",
    "compare",
    "data",
    "evaluate",
    "explain",
    "export",
    "extract",
    "features",
    "interop",
    "layers",
    "predict",
    "train",
    "tune",
    "zoo",
]
