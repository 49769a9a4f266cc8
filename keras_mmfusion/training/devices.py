"""Data-parallel training on each backend's own engine."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.training.replicas import EvenBatches, MirroredReplica, Replica, adds_losses, inner_optimizer
from keras_mmfusion.zoo.fusion_model import FusionModel

# Between the replicas' dropout seeds. torch adds the count of draws to a seed, so they must be far apart.
_SEED_GAP = 1_000_003


class Devices:
    """One device; and what `train` asks of several.

    Attributes:
        rank: This process's number among those that train. Only the first prints and writes.
    """

    rank = 0

    def __init__(self, count: int = 1) -> None:
        self.count = count

    def check(self, model: FusionModel, batches: Batches) -> None:
        model.check_batches(batches)

    def batches(self, model: FusionModel, batches: Batches) -> Any:
        return batches

    @contextmanager
    def training(self, model: FusionModel, again: Callable[[], Any]) -> Iterator[keras.Model]:
        """Yields the model to fit. Afterwards, `model` has its state. A further process would call `again`."""
        yield model

    def callbacks(self, replica: Any) -> list[keras.callbacks.Callback]:
        return []

    def wait_for_all(self) -> None:
        pass


class _Several(Devices):
    takes_whole_batches = True

    def check(self, model: FusionModel, batches: Batches) -> None:
        if batches.batch_size % self.count:
            raise ValueError(
                f"The devices share each batch, so `batch_size` must be a multiple of {self.count}, "
                f"but is {batches.batch_size}."
            )
        for shape in batches.shapes:
            rows = -(-min(batches.batch_size, len(batches.split)) // self.count)
            model.check_memory(rows, dict(zip(batches.split.streams, shape.tolist(), strict=True)))

    def batches(self, model: FusionModel, batches: Batches) -> EvenBatches:
        whole = len(batches.split) % self.count > 0 and adds_losses(model, batches)
        return EvenBatches(batches, self.count, whole, None if self.takes_whole_batches else self.rank)

    @contextmanager
    def training(self, model: FusionModel, again: Callable[[], Any]) -> Iterator[keras.Model]:
        with self.replicated(model, again) as replica:
            yield replica
        replica.copy_to(model)

    def replicated(self, model: FusionModel, again: Callable[[], Any]) -> Any:
        """A context that yields a `Replica`."""
        raise NotImplementedError

    def callbacks(self, replica: Replica) -> list[keras.callbacks.Callback]:
        # Only when training begins: loading a checkpoint, and DDP's start, give every replica the first one's seeds.
        return [keras.callbacks.LambdaCallback(on_train_begin=lambda logs: self.part_seeds(replica.seed_states()))]

    def part_seeds(self, states: list[keras.Variable]) -> None:
        """Gives each replica dropout masks of its own."""

    def require(self, available: list[Any], remedy: str = "") -> list[Any]:
        if len(available) < self.count:
            found = f"{keras.backend.backend()} has {len(available)}: {available}"
            raise ValueError(f"`devices` is {self.count}, but {found}. {remedy}".strip())
        return available[: self.count]


class _Jax(_Several):
    """One program runs over the whole batch, so the rows' dropout masks differ as they do on one device."""

    def __init__(self, count: int) -> None:
        import jax

        super().__init__(count)
        if "device_count" not in os.environ.get("XLA_FLAGS", "") and jax.config.jax_num_cpu_devices < count:
            with suppress(RuntimeError):  # too late once JAX has run anything
                jax.config.update("jax_num_cpu_devices", count)
        remedy = f"To split a CPU, set JAX_NUM_CPU_DEVICES={count} before Python starts."
        self.devices = self.require(keras.distribution.list_devices(), remedy)

    @contextmanager
    def replicated(self, model: FusionModel, again: Callable[[], Any]) -> Iterator[Replica]:
        with keras.distribution.DataParallel(devices=self.devices).scope():
            yield Replica(model)


class _TensorFlow(_Several):
    def __init__(self, count: int) -> None:
        import tensorflow as tf

        super().__init__(count)
        kind = "GPU" if tf.config.get_visible_devices("GPU") else "CPU"
        cpu = tf.config.list_physical_devices("CPU")[0]
        if kind == "CPU" and not tf.config.get_logical_device_configuration(cpu):
            with suppress(RuntimeError):  # too late once TensorFlow has run anything
                tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * count)
        remedy = "A CPU can be split only before TensorFlow has run anything." if kind == "CPU" else ""
        names = self.require([device.name for device in tf.config.list_logical_devices(kind)], remedy)
        self.strategy = tf.distribute.MirroredStrategy(names)

    def check(self, model: FusionModel, batches: Batches) -> None:
        super().check(model, batches)
        if inner_optimizer(model).gradient_accumulation_steps:
            raise ValueError("On TensorFlow, Keras cannot combine `gradient_accumulation_steps` with several devices.")

    @contextmanager
    def replicated(self, model: FusionModel, again: Callable[[], Any]) -> Iterator[Replica]:
        with self.strategy.scope():
            replica = MirroredReplica(model, self.count)
        yield replica

    def part_seeds(self, states: list[keras.Variable]) -> None:
        for state in states:
            for index, local in enumerate(self.strategy.experimental_local_results(state.value)):
                local.assign_add([index * _SEED_GAP, 0])


class _Torch(_Several):
    """A process for each device: those that torchrun started, or else this one and some that it starts."""

    takes_whole_batches = False

    def __init__(self, count: int) -> None:
        import torch

        super().__init__(count)
        if keras.__version__.startswith("3.15."):
            raise ImportError("Several devices on torch need Keras 3.16: pip install keras~=3.16.0")
        if "WORLD_SIZE" in os.environ and not torch.distributed.is_initialized():
            keras.distribution.initialize()
        self.launched = torch.distributed.is_initialized()
        if self.launched:
            self.rank, size = torch.distributed.get_rank(), torch.distributed.get_world_size()
            if size != count:
                raise ValueError(f"`devices` is {count}, but {size} processes were launched.")
        elif torch.cuda.is_available():
            self.require([f"cuda:{index}" for index in range(torch.cuda.device_count())])
        else:
            self.require([f"cpu:{index}" for index in range(max(os.cpu_count() or 1, 2))])

    @contextmanager
    def replicated(self, model: FusionModel, again: Callable[[], Any]) -> Iterator[Replica]:
        from keras_mmfusion.training.process_group import process_group

        with nullcontext() if self.launched else process_group(self.count, again):
            yield Replica(model)
            _barrier()  # the checkpoint must outlast the slowest reader

    def part_seeds(self, states: list[keras.Variable]) -> None:
        for state in states:
            state.assign(state.numpy() + np.array([self.rank * _SEED_GAP, 0], state.dtype))

    def callbacks(self, replica: Replica) -> list[keras.callbacks.Callback]:
        return [*super().callbacks(replica), _FollowTheFirst()]

    def wait_for_all(self) -> None:
        if "WORLD_SIZE" in os.environ:
            _barrier()


class _FollowTheFirst(keras.callbacks.Callback):
    """A user's callbacks run only in the first process, so the others take over its stop and its learning rate."""

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        import torch

        state = [self.model.stop_training, float(self.model.optimizer.learning_rate.numpy())]
        torch.distributed.broadcast_object_list(state)
        self.model.stop_training, self.model.optimizer.learning_rate = state

    on_epoch_begin = on_train_batch_end = on_epoch_end


def _barrier() -> None:
    import torch

    torch.distributed.barrier()


def choose_devices(count: int) -> Devices:
    """Call this before any model is built: a CPU can be split only until the backend starts."""
    if checks.positive("devices", count) == 1:
        return Devices()
    return {"jax": _Jax, "tensorflow": _TensorFlow, "torch": _Torch}[keras.backend.backend()](int(count))
