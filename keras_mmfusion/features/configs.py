"""From a config to its extractor. A config names only a kind that is imported already, and so no code."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from keras_mmfusion.features.extractor import KINDS, Extractor


def from_config(config: Extractor | Mapping[str, Any] | str) -> Extractor:
    """The extractor for a config, such as `model.spec.extractors["audio"]`, or for a kind's name."""
    if isinstance(config, Extractor):
        return config
    if not isinstance(config, Mapping | str):
        raise ValueError(f"Expected an extractor, such as `mmf.features.LogMel()`, or its config, but got {config!r}.")
    options = {"kind": config} if isinstance(config, str) else dict(config)
    if (cls := KINDS.get(kind := str(options.pop("kind", None)))) is None:
        raise ValueError(
            f"There is no extractor {kind!r}: the kinds are {sorted(KINDS)}. If it is your own, import its module "
            "first, or give that with --import."
        )
    known = [option.name for option in fields(cls)]
    if unknown := [name for name in options if name not in known]:
        raise ValueError(f"The extractor {kind!r} has no option {unknown}. Its options are {known}.")
    return cls(**options)
