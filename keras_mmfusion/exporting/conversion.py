"""Converts a model, and checks the artifact in its runtime."""

import inspect
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras

from keras_mmfusion import extras
from keras_mmfusion.children import call_in_child, can_import
from keras_mmfusion.exporting.form import Form
from keras_mmfusion.exporting.formats import SERVING, TFLITE, Format
from keras_mmfusion.exporting.interface import Interface, interface_of
from keras_mmfusion.exporting.micro import Micro, check_in_micro
from keras_mmfusion.exporting.probes import TOLERANCES, Probe
from keras_mmfusion.exporting.running import runner_of
from keras_mmfusion.exporting.streaming import stepper_for, window_of
from keras_mmfusion.inference.runners import Runner, set_runner
from keras_mmfusion.zoo.copying import copy_of, own_classes
from keras_mmfusion.zoo.fusion_model import FusionModel

_MESSAGE_LIMIT = 1500


@dataclass(frozen=True)
class Job:
    """`artifact` is a scratch path. `samples` calibrate integers, and `score` gives metrics on the user's data."""

    format: Format
    artifact: Path
    form: Form
    probes: list[Probe]
    samples: Probe | None
    score: Callable[[FusionModel], dict[str, float]] | None


class Outcome(NamedTuple):
    description: dict[str, Any]
    difference: float
    float32_bytes: int
    micro: Micro
    metrics: dict[str, float] | None


def portable_copy(model: FusionModel) -> FusionModel:
    """In float32. Neither TFLite nor every ONNX runtime has a determinant, and the factored volume equals it."""
    changes = {"method": "factored"} if getattr(model, "method", None) == "det" else {}
    return copy_of(model, dtype="float32", **changes)


def convert_on_tensorflow(model: FusionModel, job: Job) -> Outcome:
    """A process has one backend, so any other starts a child."""
    if keras.backend.backend() == "tensorflow":
        return _convert(portable_copy(model), job)
    portable_copy(model).save(saved := job.artifact.with_name("model.keras"))
    work = partial(_convert_saved, _pickled_definitions(model), saved, job)
    return call_in_child(work, KERAS_BACKEND="tensorflow", CUDA_VISIBLE_DEVICES="-1")  # we may hold all GPU memory


def _pickled_definitions(model: FusionModel) -> bytes:
    """The user's classes and registered functions. Those of a script or a notebook cannot be imported, so go whole."""
    functions = {name: x for name, x in keras.saving.get_custom_objects().items() if inspect.isfunction(x)}
    definitions = functions | own_classes(model)
    if all(map(can_import, definitions.values())):
        return pickle.dumps(definitions)
    extras.require("Exporting a class that a script defines", "export", "cloudpickle")
    import cloudpickle

    return cloudpickle.dumps(definitions)


def _convert_saved(definitions: bytes, path: Path, job: Job) -> Outcome:
    with keras.saving.custom_object_scope(pickle.loads(definitions)):  # from our parent, not from a file
        return _convert(keras.saving.load_model(path, compile=False), job)


def _convert(model: FusionModel, job: Job) -> Outcome:
    """Takes a `portable_copy`, which it uses up."""
    form = job.form
    # A step of every stream at a time is what aligned means.
    traced = copy_of(model, spec=replace(model.spec, aligned=True).to_config()) if form.streaming else model
    state_size = stepper_for(traced, form.streaming).state_size if form.streaming else None
    interface = interface_of(model, state_size, form, job.format == SERVING and not (form.streaming or form.steps))
    interface = replace(interface, state_window=window_of(model) if form.streaming is True else None)
    implementation, failure = job.format.implementation(), f"{type(model).__name__} could not be"
    with _naming_errors(f"{failure} converted to {job.format.name}"):
        implementation.write(traced, interface, job.artifact)
    float32_bytes = size_of(job.artifact)
    # The float32 file is always checked, so that a fault cannot hide in the looser check.
    run, difference = _verify(job, interface, job.probes, None)
    # Integers are fitted to the data's ranges, which random values would leave.
    probes = [job.samples] if job.samples else job.probes
    if form.quantize:
        with _naming_errors(f"{failure} quantised"):
            implementation.quantize(interface, job.artifact, job.samples)
        run, difference = _verify(job, interface, probes, form.quantize)
    is_small = job.format == TFLITE and form.steps
    micro = check_in_micro(job.artifact, interface, probes, TOLERANCES[form.quantize]) if is_small else Micro()
    set_runner(model, run)
    return Outcome(interface.description, difference, float32_bytes, micro, job.score(model) if job.score else None)


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def _verify(job: Job, interface: Interface, probes: list[Probe], quantize: str | None) -> tuple[Runner, float]:
    subject = f"The {quantize or 'float32'} {job.format.name} model"
    with _naming_errors(f"{subject} does not run"):
        run = runner_of(job.format.implementation().load(job.artifact), interface)
        differences = {probe.title: probe.difference(run(probe.inputs)) for probe in probes}
    title, worst = max(differences.items(), key=lambda item: item[1])
    if worst > TOLERANCES[quantize]:
        raise ValueError(
            f"{subject} differs from Keras by {worst:.2g} on {title}, where {TOLERANCES[quantize]:g} is allowed. "
            "Nothing was written."
        )
    return run, worst


@contextmanager
def _naming_errors(failure: str) -> Iterator[None]:
    """The converters and runtimes raise errors of many types, some of them pages long."""
    try:
        yield
    except (OSError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{failure}. Nothing was written. {str(error)[:_MESSAGE_LIMIT]}") from error
