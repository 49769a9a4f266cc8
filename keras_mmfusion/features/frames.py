"""Video as a pretrained image backbone's features of whole frames."""

from dataclasses import dataclass
from functools import cache
from itertools import islice
from typing import Any, Self

import numpy as np

from keras_mmfusion.features.media import Clip, read_pictures
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.pretrained import Pretrained
from keras_mmfusion.features.timing import check_rate

_FRAMES_AT_ONCE = 8


@dataclass(frozen=True)
class Frames(Pretrained):
    """The class token of DINOv2 or ViT, or ResNet's mean feature map, with the model's own resizing and cropping.

    Args:
        model: A name on the Hugging Face Hub, or a folder, with a model.safetensors.
        rate: Steps a second. Each is the frame that is on screen at that moment.
        revision: A branch, tag or commit. The config records the commit.
    """

    kind = "frames"
    reads = "picture"

    model: str = "facebook/dinov2-small"
    rate: float = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rate(self.rate, 120)

    def pinned(self) -> Self:
        pinned = super().pinned()
        pinned.settings("dinov2", "vit", "resnet")
        return pinned

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        pinned, shown, steps = self.pinned(), read_pictures(clip, self.rate, "rgb24"), []
        while batch := list(islice(shown, _FRAMES_AT_ONCE)):
            pictures, ticks = zip(*batch, strict=True)
            network = pinned.network()
            pixels = _front_end(pinned)(list(pictures), input_data_format="channels_last", return_tensors="pt")
            states = network(pixels.pixel_values.to(network.device)).last_hidden_state.cpu().numpy()
            steps.append(np.repeat(states.mean(axis=(2, 3)) if states.ndim == 4 else states[:, 0], ticks, axis=0))
        return np.concatenate(steps) if steps else None


@cache
def _front_end(frames: Frames) -> Any:
    require("PIL")
    folder = frames.file("preprocessor_config.json").parent
    # Pillow always, so that the features do not depend on whether torchvision is installed.
    return require("transformers").AutoImageProcessor.from_pretrained(folder, backend="pil", trust_remote_code=False)
