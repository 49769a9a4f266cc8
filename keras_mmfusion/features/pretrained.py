"""Finds a Hugging Face model's files at a fixed revision, and loads them without running any of its code."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from numbers import Integral
from pathlib import Path
from typing import Any, Self

from keras_mmfusion.features.cache import file_digest
from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.optional import require

_FILES = ("config.json", "model.safetensors", "preprocessor_config.json", "tokenizer.json")
# A checkpoint may lack these weights, which no feature depends on.
_UNUSED = ("pooler.", "masked_spec_embed")
_WORKING_BYTES = 2**30
# In seconds. The Hub's client fails on a longer timeout, which some set to mean none, since it overflows `select`.
_LONGEST_WAIT = 2_000_000


@dataclass(frozen=True)
class Pretrained(Extractor):
    """`model` is a name on the Hub, or a folder. `revision` is a commit of the first, or a digest of the second."""

    model: str
    revision: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if not isinstance(self.model, str | os.PathLike) or not isinstance(self.revision, str | None):
            raise ValueError(
                f"`model` must be a name on the Hugging Face Hub or a folder, and `revision` text: {self}."
            )
        if not isinstance(self.model, str) or (self.revision is None and os.path.isdir(self.model)):
            object.__setattr__(self, "model", os.path.abspath(self.model))

    def pinned(self) -> Self:
        if not os.path.isabs(self.model):
            return replace(self, revision=self.file("config.json").parent.name)
        self.file("config.json")
        files = [Path(self.model, name) for name in _FILES]
        digest = hashlib.sha256("".join(file_digest(path) for path in files if path.is_file()).encode()).hexdigest()
        if self.revision not in (None, digest):
            raise ValueError(f"The model in '{self.model}' has changed since this config was made.")
        return replace(self, revision=digest)

    def file(self, name: str) -> Path:
        if not os.path.isabs(self.model):
            return _download(self.model, self.revision, name)
        if not (path := Path(self.model, name)).is_file():
            raise FileNotFoundError(f"The model's folder '{self.model}' does not exist, or has no {name}.")
        return path

    def settings(self, *types: str) -> dict[str, Any]:
        """The model's config.json. With `types`, it must be one of those architectures."""
        settings = json.loads(self.file("config.json").read_text(encoding="utf-8"))
        if types and (found := settings.get("model_type")) not in types:
            raise ValueError(f"'{self.model}' is a {found} model, but {type(self).__name__} takes {list(types)}.")
        return settings

    def layer_number(self, layer: Any, depth: int) -> int:
        """How many blocks lie below the layer. Negative numbers count from the top."""
        if isinstance(layer, bool) or not isinstance(layer, Integral) or not -depth - 1 <= int(layer) <= depth:
            raise ValueError(f"`layer` must be from 0 to {depth} for '{self.model}', but is {layer!r}.")
        return int(layer) % (depth + 1)

    def network(self, attention: str = "eager", **changes: int) -> Any:
        """The PyTorch model, which is loaded once in a process, on its `device`. Call it on a pinned extractor."""
        require("torch")
        return _load(self.file("model.safetensors").parent, self.revision, attention, **changes)


@cache
def _download(model: str, revision: str | None, name: str) -> Path:
    hub = require("huggingface_hub")
    constants: Any = import_module("huggingface_hub.constants")
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        return Path(hub.hf_hub_download(model, name, revision=revision))
    except (OSError, ValueError, hub.errors.EntryNotFoundError) as error:
        raise OSError(f"'{model}' is not a folder, and its {name} cannot be had from the Hub: {error}") from error


@cache
def _load(folder: Path, revision: str | None, attention: str, **changes: int) -> Any:
    transformers = require("transformers")
    log = transformers.utils.logging
    verbosity, bars = log.get_verbosity(), log.is_progress_bar_enabled()
    log.set_verbosity_error()  # it would list every weight of the heads and blocks that we leave out
    log.disable_progress_bar()
    try:
        network, report = transformers.AutoModel.from_pretrained(
            folder,
            use_safetensors=True,
            trust_remote_code=False,
            attn_implementation=attention,  # stated, because a config.json could name a kernel to download
            dtype="float32",
            output_loading_info=True,
            **changes,
        )
    finally:
        log.set_verbosity(verbosity)
        if bars:
            log.enable_progress_bar()
    if absent := sorted(key for key in report["missing_keys"] if not key.startswith(_UNUSED)):
        raise ValueError(f"The model in '{folder}' lacks {len(absent)} weights, such as {absent[0]}.")
    return network.eval().requires_grad_(False).to(_device_for(network))


def _device_for(network: Any) -> str:
    """A GPU, if there is one with room: TensorFlow and JAX reserve most of it when they start."""
    cuda = require("torch").cuda
    needed = 2 * sum(weight.nbytes for weight in network.parameters()) + _WORKING_BYTES
    with suppress(RuntimeError):  # a full GPU cannot even be asked
        if cuda.is_available() and cuda.mem_get_info()[0] > needed:
            return "cuda"
    return "cpu"
