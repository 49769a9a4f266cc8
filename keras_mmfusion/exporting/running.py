"""Feeds a model's batches to an artifact, whatever its form."""

import numpy as np

from keras_mmfusion.exporting.interface import Arrays, Call, Interface
from keras_mmfusion.exporting.streaming import run_steps
from keras_mmfusion.inference.runners import Runner
from keras_mmfusion.spec import mask_key


def runner_of(call: Call, interface: Interface) -> Runner:
    def run(batch: Arrays) -> np.ndarray:
        if interface.form.steps:
            return np.concatenate([call(window)[interface.output] for window in windows_of(interface, batch)])
        batch = _typed(interface, batch)
        if not interface.form.streaming:
            return call(with_lengths(interface, batch))[interface.output]
        outputs = run_steps(call, interface, batch)
        return np.stack(outputs, axis=1) if interface.per_step else outputs[-1]

    return run


def windows_of(interface: Interface, batch: Arrays) -> list[Arrays]:
    """A static artifact's inputs for each sample, with as much padding as fills the window."""
    fitted = {}
    for name, x in _typed(interface, batch).items():
        steps = int(interface.inputs[name].shape[1])
        fitted[name] = np.pad(x[:, :steps], [(0, 0), (0, max(steps - x.shape[1], 0)), *[(0, 0)] * (x.ndim - 2)])
    return [dict(zip(fitted, (x[None] for x in row), strict=True)) for row in zip(*fitted.values(), strict=True)]


def with_lengths(interface: Interface, batch: Arrays) -> Arrays:
    """The batch with lengths in place of its masks, if the artifact takes them and all padding is on the right."""
    names = interface.about.get("length_inputs", {})
    masks = {stream: batch[mask_key(stream)] != 0 for stream in names}
    if not names or any((mask[:, 1:] > mask[:, :-1]).any() for mask in masks.values()):
        return batch
    return {s: batch[s] for s in names} | {names[s]: mask.sum(axis=1, dtype="int32") for s, mask in masks.items()}


def _typed(interface: Interface, batch: Arrays) -> Arrays:
    """The inputs that the artifact takes, in its types. Without a mask, every step is real."""
    batch = {mask_key(name): np.ones(batch[name].shape[:2], "int32") for name in interface.about["streams"]} | batch
    frames = interface.about.get("frames", {})
    batch |= {name: batch[name].reshape(*batch[name].shape[:2], *frame) for name, frame in frames.items()}
    return {name: np.asarray(batch[name], dtype) for name, (_, dtype) in interface.inputs.items() if name in batch}
