"""The user's own modules. Only `--import` loads one: no model, dataset or preset can."""

import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType


def import_modules(names: Sequence[str]) -> list[ModuleType]:
    """Each is a .py file, or the name of a module that is installed or in the working directory."""
    if not names:
        return []
    import keras_mmfusion  # noqa: F401  (chooses the backend, so it comes before Keras)

    # isort: split
    import keras

    modules = list(map(_import, names))
    for value in (value for module in modules for value in vars(module).values()):
        # So that a saved model finds its classes, even if they are not registered.
        if isinstance(value, type) and issubclass(value, keras.Layer) and not value.__module__.startswith("keras."):
            keras.saving.get_custom_objects()[keras.saving.get_registered_name(value)] = value
    return modules


def _import(name: str) -> ModuleType:
    path = Path(name).resolve() if name.endswith(".py") else None
    if path and not path.is_file():
        raise FileNotFoundError(f"There is no file '{name}' to import.")
    # Last, so that no other file there takes the place of an installed module.
    sys.path.append(str(path.parent if path else Path.cwd()))
    module = import_module(path.stem if path else name)
    if path and Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ImportError(f"'{name}' has the name of another module. Rename the file.")
    return module
