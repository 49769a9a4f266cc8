"""Extractors, which turn sentences, sound and video into streams. Their libraries load on first use."""

from keras_mmfusion.features.by_word import ByWord
from keras_mmfusion.features.configs import from_config
from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.frames import Frames
from keras_mmfusion.features.landmarks import Landmarks
from keras_mmfusion.features.log_mel import LogMel
from keras_mmfusion.features.media import Clip
from keras_mmfusion.features.raw_inputs import model_inputs, transcripts
from keras_mmfusion.features.speech import Speech
from keras_mmfusion.features.text import Text, Tokens
from keras_mmfusion.features.timing import resample
from keras_mmfusion.features.transcriber import Transcriber

__all__ = [
    "ByWord",
    "Clip",
    "Extractor",
    "Frames",
    "Landmarks",
    "LogMel",
    "Speech",
    "Text",
    "Tokens",
    "Transcriber",
    "from_config",
    "model_inputs",
    "resample",
    "transcripts",
]
