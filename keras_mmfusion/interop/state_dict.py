"""A PyTorch state dict, as NumPy arrays."""

import os
import pickle
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion import extras

# The letters by which the authors' code and MMSA name the streams, in the order that they concatenate them.
STREAMS = {"l": "text", "a": "audio", "v": "vision"}
_WRAPPERS = re.compile(r"^(module\.|Model\.)+")
_BUFFERS = ("version", "_float_tensor")


class StateDict:
    """Names a missing or misshapen entry, and keeps track of the entries that were not used."""

    def __init__(self, source: Mapping[str, Any] | str | os.PathLike[str]) -> None:
        entries = source if isinstance(source, Mapping) else _read(source)
        self.entries = {_WRAPPERS.sub("", key): value for key, value in entries.items()}
        self.unused = {key for key in self.entries if not key.endswith(_BUFFERS)}

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def __getitem__(self, key: str) -> np.ndarray:
        if key not in self.entries:
            raise ValueError(f"The checkpoint has no {key!r}. Its entries begin {list(self.entries)[:4]}.")
        self.unused.discard(key)
        value = self.entries[key]
        return np.asarray(value.detach().cpu().float() if hasattr(value, "detach") else value, "float32")

    def linear(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A linear layer's kernel [in, out] and bias."""
        return self[f"{name}.weight"].T, self[f"{name}.bias"]

    def check_all_used(self) -> None:
        if self.unused:
            raise ValueError(
                f"{len(self.unused)} entries of the checkpoint have no place in the model, such as "
                f"{sorted(self.unused)[:3]}. If they are a text encoder's, remove them and feed its outputs."
            )


def assign(layer: Any, name: str, kernel: np.ndarray, bias: np.ndarray) -> None:
    layer.kernels[name].assign(kernel)
    layer.biases[name].assign(bias)


def _read(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    extras.require("Reading a PyTorch file", "torch", "torch")
    import torch

    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, KeyError, IndexError) as error:
        raise ValueError(
            f"'{path}' is damaged, or holds more than weights. A whole pickled model could run code, so it is not "
            "loaded: where you trust it, save it again with torch.save(model.state_dict(), path)."
        ) from error
    if not isinstance(content, Mapping):
        raise ValueError(f"'{path}' holds a {type(content).__name__}, not a state dict.")
    return content.get("state_dict", content)
