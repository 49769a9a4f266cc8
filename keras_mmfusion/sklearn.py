"""The zoo as scikit-learn estimators."""

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets, type_of_target
from sklearn.utils.validation import check_is_fitted

from keras_mmfusion.data import from_arrays
from keras_mmfusion.data.folds import with_validation
from keras_mmfusion.data.sample_rows import WHOLE, from_rows, to_frame
from keras_mmfusion.spec import mask_key
from keras_mmfusion.workflows.predict import predict
from keras_mmfusion.workflows.train import train
from keras_mmfusion.zoo.registry import is_built_in, list_models, lookup

__all__ = ["FusionClassifier", "FusionRegressor", "to_frame"]


class _FusionEstimator(BaseEstimator):
    def __init__(
        self,
        model: Any = "auto",
        *,
        streams: Mapping[str, Any] | None = None,
        aligned: bool = False,
        channels_first: bool = False,
        epochs: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
        **options: Any,
    ) -> None:
        self.model = model
        self.streams = streams
        self.aligned = aligned
        self.channels_first = channels_first
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state
        self.verbose = verbose
        self._options = options

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), **self._options}

    def set_params(self, **params: Any) -> Self:
        """Any other name is an option of the model, which `fit` checks."""
        own = super().get_params(deep=False)
        self._options = {**self._options, **{name: x for name, x in params.items() if name not in own}}
        return super().set_params(**{name: x for name, x in params.items() if name in own})

    def _fit(self, X: Any, labels: np.ndarray, task: str, groups: Any, sample_weight: Any) -> Self:
        self.streams_ = self.streams
        inputs = from_rows(X, self.streams, self.channels_first)
        if self.streams is None and list(inputs) == [WHOLE] and self._needs_two_streams():
            inputs = self._halves(X, np.shape(next(x for x in inputs[WHOLE] if x is not None))[1]) or inputs
        everything = np.full(len(labels), "train")
        groups = None if groups is None else np.asarray(groups)
        described: dict[str, Any] = {"split": everything, "groups": groups, "task": task, "aligned": self.aligned}
        samples = from_arrays(inputs, labels, channels_first=False, **described).train
        state = self.random_state
        seed = int(state if isinstance(state, int | np.integer) else check_random_state(state).randint(2**31))
        names = ("epochs", "batch_size", "learning_rate", "verbose")
        options = {"seed": seed, **{name: getattr(self, name) for name in names}, **self._options}
        data = with_validation(samples, options["seed"])
        if sample_weight is not None:
            check_consistent_length(labels, sample_weight)
            options["sample_weight"] = np.asarray(sample_weight)[data.train.ids]
        self.model_ = train(self.model, data, **options)
        self._names = list(samples.spec.streams)
        return self

    def _needs_two_streams(self) -> bool:
        entry = lookup(self.model) if self.model in list_models() else None
        return bool(entry and is_built_in(entry.builder) and getattr(entry.model_class(None), "fewest_streams", 1) > 1)

    def _halves(self, X: Any, width: int) -> dict[str, Any] | None:
        if width < 2:
            return None
        self.streams_ = {"first": width - width // 2, "second": width // 2}
        warnings.warn(
            f"{self.model} fuses streams, and X does not name any, so it is read with streams={self.streams_}. "
            "Give `streams` to say which features belong together.",
            stacklevel=4,
        )
        return from_rows(X, self.streams_, self.channels_first)

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        inputs = from_rows(X, self.streams_, self.channels_first)
        # In a list of dicts, every sample of a fold may lack a stream.
        lacking = isinstance(X, list | tuple) and set(inputs) <= {*self._names, *map(mask_key, self._names)}
        return predict(self.model_, dict.fromkeys(self._names if lacking else ()) | inputs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


class FusionClassifier(ClassifierMixin, _FusionEstimator):
    """Classifies with `mmf.train`, in `cross_val_score`, `GridSearchCV` or a `Pipeline`.

    `X` is a data frame with an array in each cell and a column for each stream, which `to_frame` makes; a list with
    a dict of streams for each sample; an array [samples, steps, features], or a list of [steps, features] arrays; or
    a flat array [samples, features]. `fit` and `predict` also take a dict of streams, but scikit-learn cannot cut one.

    Args:
        model: What `mmf.train` takes.
        streams: Divides `X` into streams. For each name: a width, such as {"wrist": 3, "hip": 6}; or a list or a
            slice of columns; or, for a flat `X`, the (steps, features) that were flattened. By default an array is
            one stream or, with a warning, two halves if the model needs two.
        aligned: Whether step i of every stream is the same moment.
        channels_first: Whether samples are [features, steps], as in aeon and sktime.
        epochs, batch_size, learning_rate, verbose: As for `mmf.train`.
        random_state: Seeds the validation split and the training.
        **options: Other options of `mmf.train`, such as `width`. They are parameters like the rest, for a search.

    Attributes:
        model_: The trained Keras model.
        classes_: The classes, in the order of `predict_proba`.
    """

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """`y` holds classes, or rows of 0 and 1 for several labels. A seventh validates: whole `groups`, if given."""
        y = np.asarray(y)
        check_classification_targets(y)
        self._multilabel = type_of_target(y) == "multilabel-indicator"
        if self._multilabel:
            self.classes_ = np.arange(y.shape[1])
            return self._fit(X, y, "multilabel", groups, sample_weight)
        if y.size != len(y):
            raise ValueError(f"`y` must hold a class for each sample, or rows of 0 and 1, but has shape {y.shape}.")
        classes, indices = np.unique(y.ravel(), return_inverse=True)
        if len(classes) < 2:
            raise ValueError("`y` holds only one class.")
        self.classes_ = classes
        return self._fit(X, indices, "classification", groups, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities [samples, classes]."""
        return self._outputs(X)

    def predict(self, X: Any) -> np.ndarray:
        """Each sample's class, or its row of 0 and 1."""
        chances = self.predict_proba(X)
        return (chances > 0.5).astype(int) if self._multilabel else self.classes_[chances.argmax(axis=1)]


class FusionRegressor(RegressorMixin, _FusionEstimator):
    """Predicts one or several quantities. It takes the same `X` and arguments as `FusionClassifier`."""

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """`y` is [samples] or [samples, targets]. A seventh validates: whole `groups`, if they are given."""
        y = np.asarray(y, "float32")
        self._target_shape = y.shape[1:]
        return self._fit(X, y, "regression", groups, sample_weight)

    def predict(self, X: Any) -> np.ndarray:
        """In the shape that `y` had."""
        return self._outputs(X).reshape(-1, *self._target_shape)
