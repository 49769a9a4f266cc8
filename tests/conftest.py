import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# On a GPU, matmuls would otherwise round to TF32, far above the tolerances here.
os.environ.setdefault("JAX_DEFAULT_MATMUL_PRECISION", "highest")
os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
# The models here are tiny, so compiling them is nearly all of JAX's time.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1")

import keras_mmfusion  # noqa: F401  (chooses the backend)

# isort: split
import keras

from keras_mmfusion.tasks import TASKS
from keras_mmfusion.zoo import registry
from tests.workflows.pooled import register_models

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


MAIN_MODELS = ("mult", "mfn", "gramformer")


def pytest_addoption(parser):
    parser.addoption("--second-backend", action="store_true", help="leave out the tests that one backend covers")
    parser.addoption("--thorough", action="store_true", help="run on JAX and TensorFlow what CI runs there")
    parser.addoption("--every-model", action="store_true", help="run the whole contract on JAX and TensorFlow too")


def has_turn(name, task, backend):
    """On torch the baselines share the tasks out. Elsewhere the main models do, in another way on each backend."""
    turn = list(TASKS).index(task)
    if backend == "torch":
        return name in MAIN_MODELS or (len(name) + turn) % 3 == 0
    return name == MAIN_MODELS[(turn + (backend == "jax")) % 3]


def wanted(item, options):
    """JAX and TensorFlow compile every model, so they run a selection. torch runs everything."""
    backend, name = keras.backend.backend(), getattr(item, "callspec", None) and item.callspec.params.get("name")
    thorough = options.thorough or options.every_model
    if item.get_closest_marker("takes_turns") and not options.every_model:
        return has_turn(name, item.callspec.params.get("task", "regression"), backend)
    if (mark := item.get_closest_marker("not_on")) and backend in mark.args and not options.every_model:
        return False
    in_contract = item.path.name == "test_contract.py"
    if in_contract and backend != "torch" and not options.every_model and name not in MAIN_MODELS:
        return item.originalname == "test_a_saved_file_gives_the_same_outputs"
    if (
        thorough
        and in_contract
        and backend == "tensorflow"
        and not options.every_model
        and item.get_closest_marker("mostly_shared")
    ):
        return name == MAIN_MODELS[len(item.originalname) % len(MAIN_MODELS)]  # the slowest backend takes turns
    if thorough and in_contract:
        return True
    if (mark := item.get_closest_marker("thorough")) and options.second_backend:
        return thorough and backend in mark.args
    if item.get_closest_marker("one_backend") and options.second_backend:
        return False
    if item.get_closest_marker("mostly_shared") and backend != "torch" and not options.every_model:
        return name in (MAIN_MODELS if thorough else ("mult", "mfn"))  # one transformer and one recurrent model
    return True


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item, config.option)])
    items[:] = [item for item in items if wanted(item, config.option)]


def pytest_collection_finish():
    """Tracing makes many objects, and every collection would walk the backends' own as well."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(scope="session", autouse=True)
def compile_quickly_on_jax(tmp_path_factory):
    folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = str(tmp_path_factory.mktemp("jax"))  # for commands too
    if keras.backend.backend() != "jax":
        return
    import jax

    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session", autouse=True)
def no_autotuning_on_tensorflow():
    """With every core busy, tf.data's tuning thread often misses its wake-up, and an epoch takes twice as long."""
    if keras.backend.backend() != "tensorflow":
        return
    import tensorflow as tf

    prefetch, options = tf.data.Dataset.prefetch, tf.data.Options()
    options.autotune.enabled = False
    tf.data.Dataset.prefetch = lambda self, *_, **__: prefetch(self, 2).with_options(options)


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture
def tiny_models(monkeypatch):
    """Registers "pooled", and "fussy", which refuses all data, for one test."""
    monkeypatch.setattr(registry, "_ENTRIES", dict(registry._ENTRIES))
    register_models()
    gc.freeze()  # or the collection after each trial would take longer than the trial
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def shared():
    """The folder with `data/` and `reference/`, which are not ours to distribute."""
    if "MMFUSION_SHARED" not in os.environ:
        pytest.skip("MMFUSION_SHARED does not name the folder of real data and reference outputs")
    return Path(os.environ["MMFUSION_SHARED"])
