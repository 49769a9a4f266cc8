"""Sound as the hidden states of a pretrained speech encoder."""

import math
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.features.media import SAMPLE_RATE, Clip, read_sound
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.pretrained import Pretrained
from keras_mmfusion.features.timing import average_to, check_rate

_OWN_RATE = 50
_HOP = SAMPLE_RATE // _OWN_RATE
# All that Whisper has positions for. It also bounds the memory of attention.
_CHUNK = 30 * SAMPLE_RATE
_LOUDNESS = 0.05
_DEPTH = {"whisper": "encoder_layers", "wav2vec2": "num_hidden_layers"}


@dataclass(frozen=True)
class Speech(Pretrained):
    """The hidden states of Whisper's encoder or of wav2vec 2.0, with no final normalisation.

    Only the blocks up to `layer` run, and on the clip's own length: Whisper's input is not padded to 30 s.
    A longer clip is encoded in equal chunks of up to 30 s.

    Args:
        model: A name on the Hugging Face Hub, or a folder, with a model.safetensors.
        layer: The number of blocks below the features: 0 is the convolutions, and -1 the top.
        rate: Steps a second. Below the encoders' own 50, runs of steps are averaged.
        normalize: Whether to bring every clip to one loudness first, so that a microphone's gain does not count.
            wav2vec 2.0 usually does that itself.
        revision: A branch, tag or commit. The config records the commit.
    """

    kind = "speech"
    reads = "sound"

    model: str = "openai/whisper-base"
    layer: int = -1
    rate: float = 10
    normalize: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_rate(self.rate, _OWN_RATE)
        checks.flag("normalize", self.normalize)

    def pinned(self) -> Self:
        pinned = super().pinned()
        settings = pinned.settings(*_DEPTH)
        return replace(pinned, layer=self.layer_number(self.layer, settings[_DEPTH[settings["model_type"]]]))

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        if (samples := read_sound(clip)) is None:
            return None
        if self.normalize:
            samples = samples * np.float32(_LOUDNESS / np.sqrt(np.square(samples, dtype="float64").mean()))
        pinned = self.pinned()
        encode = pinned._whisper if pinned.settings()["model_type"] == "whisper" else pinned._wav2vec2
        samples = np.pad(samples, (0, max(0, 2 * _HOP - len(samples))))
        size = _HOP * math.ceil(len(samples) / math.ceil(len(samples) / _CHUNK) / _HOP)
        states = [encode(samples[start : start + size])[0].cpu().numpy() for start in range(0, len(samples), size)]
        return average_to(np.concatenate(states), _OWN_RATE, self.rate)

    def _whisper(self, samples: np.ndarray) -> Any:
        """The encoder's own `forward` refuses any length but 30 s."""
        network = self.network("sdpa", encoder_layers=self.layer, decoder_layers=0)
        encoder = network.encoder
        gelu = require("torch").nn.functional.gelu
        mel = front_end(self)(samples, sampling_rate=SAMPLE_RATE, padding="longest", return_tensors="pt")
        states = gelu(encoder.conv2(gelu(encoder.conv1(mel.input_features.to(network.device))))).transpose(1, 2)
        states = states + encoder.embed_positions.weight[: states.shape[1]]
        for block in encoder.layers:
            states = block(states, None)
        return states

    def _wav2vec2(self, samples: np.ndarray) -> Any:
        network = self.network("sdpa", num_hidden_layers=self.layer)
        if network.config.do_stable_layer_norm:  # this variant normalises after its last block
            network.encoder.layer_norm = require("torch").nn.Identity()
        scaled = front_end(self)(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        return network(scaled.input_values.to(network.device)).last_hidden_state


@cache
def front_end(speech: Pretrained) -> Any:
    folder = speech.file("preprocessor_config.json").parent
    return require("transformers").AutoFeatureExtractor.from_pretrained(folder, trust_remote_code=False)
