"""Multimodal sequence fusion for Keras 3."""

from keras_mmfusion import backend_choice  # noqa: F401  (must come before Keras loads)

# isort: split
import pkgutil
from importlib import import_module
from typing import TYPE_CHECKING, Any

from keras_mmfusion import data, features, interop, layers, workflows, zoo
from keras_mmfusion.tuning.search_space import search_space as _search_space
from keras_mmfusion.version import __version__

if TYPE_CHECKING:
    from keras_mmfusion import sklearn as sklearn
    from keras_mmfusion.workflows.compare import compare as compare
    from keras_mmfusion.workflows.cross_validate import cross_validate as cross_validate
    from keras_mmfusion.workflows.evaluate import evaluate as evaluate
    from keras_mmfusion.workflows.explain import explain as explain
    from keras_mmfusion.workflows.export import export as export
    from keras_mmfusion.workflows.extract import extract as extract
    from keras_mmfusion.workflows.live import live as live
    from keras_mmfusion.workflows.predict import predict as predict
    from keras_mmfusion.workflows.robustness import robustness as robustness
    from keras_mmfusion.workflows.timeline import timeline as timeline
    from keras_mmfusion.workflows.train import train as train
    from keras_mmfusion.workflows.tune import tune as tune

zoo.search_space = _search_space  # its public place, though the zoo is below tuning

_VERBS = [module.name for module in pkgutil.iter_modules(workflows.__path__)]
__all__ = ["__version__", "data", "features", "interop", "layers", "zoo"]
__all__ += _VERBS


def __getattr__(name: str) -> Any:
    """A verb loads on first use, so that a program waits only for those that it calls."""
    if name == "sklearn":
        return import_module(f"{__name__}.sklearn")
    if name not in _VERBS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{workflows.__name__}.{name}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, "sklearn"])
