"""Each extractor beside the usual calls of its library, and a clip from its file to a prediction.

python -m benchmarks.extraction    It needs $MMFUSION_SHARED/data, and downloads the default models.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.measure import Job, measure, spread
from benchmarks.run import duration

TEXT, WHISPER, WAV2VEC2 = "google-bert/bert-base-uncased", "openai/whisper-base", "facebook/wav2vec2-base-960h"
BACKBONE = "facebook/dinov2-small"
SECONDS, FPS, SENTENCES = 4, 30, 64
RECIPES = {
    "text": {"kind": "text", "model": TEXT},
    "whisper": {"kind": "speech", "model": WHISPER},
    "wav2vec2": {"kind": "speech", "model": WAV2VEC2},
    "log_mel": {"kind": "log_mel"},
    "landmarks": {"kind": "landmarks"},
    "frames": {"kind": "frames", "model": BACKBONE},
}
# The streams of a model that predicts from the clip and a sentence.
MODELS = {"default": ("text", "whisper", "frames"), "face": ("whisper", "landmarks")}
TITLES = {
    "text": f"`Text()`, {SENTENCES} MOSI sentences",
    "whisper": "`Speech()`, whisper-base",
    "wav2vec2": "`Speech`, wav2vec2-base",
    "log_mel": "`LogMel()`",
    "landmarks": "`Landmarks()`",
    "frames": "`Frames()`",
    "default": "`mmf.predict`, MulT on `Text()`, `Speech()`, `Frames()`",
    "face": "`mmf.predict`, MulT on `Speech()`, `Landmarks()`",
}
Work = Callable[[], Any]


def _data(name: str) -> Path:
    return Path(os.environ["MMFUSION_SHARED"], "data", name)


def _sentences() -> list[str]:
    with np.load(_data("mosi/valid.npz")) as mosi:
        return mosi["raw_text"][:SENTENCES].tolist()


def write_clip(path: Path) -> None:
    """The RAVDESS video, which is 720p, looped to 4 s: H.264 with 48 kHz stereo AAC."""
    import av

    source = str(next(_data("ravdess/video").glob("*.mp4")))
    with av.open(source) as pictures, av.open(source) as sound, av.open(str(path), "w") as clip:
        frames, track = list(pictures.decode(video=0)), sound.streams.audio[0]
        video = clip.add_stream("libx264", FPS, {"preset": "veryfast"}, width=frames[0].width, height=frames[0].height)
        audio = clip.add_stream("aac", track.rate, layout=track.layout)
        for frame in itertools.islice(itertools.cycle(frames), SECONDS * FPS):
            clip.mux(video.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(), frame.format.name)))
        samples = np.concatenate([frame.to_ndarray() for frame in sound.decode(audio=0)], axis=1)
        whole = av.AudioFrame.from_ndarray(np.tile(samples, 2)[:, : SECONDS * track.rate], "fltp", track.layout.name)
        whole.sample_rate, whole.pts = track.rate, 0
        clip.mux(audio.encode(whole) + audio.encode() + video.encode())


def ours(row: str, clip: str) -> Work:
    import keras_mmfusion as mmf
    from keras_mmfusion.features import from_config

    if row in RECIPES:
        source = _sentences() if row == "text" else clip
        return lambda: from_config(RECIPES[row])(source)
    extractors, sentence = {name: from_config(RECIPES[name]) for name in MODELS[row]}, _sentences()[0]
    streams = {name: [extractor(sentence if name == "text" else clip)] * 4 for name, extractor in extractors.items()}
    model = mmf.zoo.mult(mmf.data.from_arrays(streams, [0, 1] * 2, extractors=extractors))
    return lambda: mmf.predict(model, [clip], text=[sentence] if "text" in streams else None)


def peer(row: str, clip: str) -> Work:
    """The calls of the transformers documentation, with our decoder in front."""
    import transformers

    from keras_mmfusion.features.media import Clip, read_sound

    name = RECIPES[row]["model"]
    network = transformers.AutoModel.from_pretrained(name).requires_grad_(False)
    if row == "text":
        tokenizer, batches = transformers.AutoTokenizer.from_pretrained(name), np.split(np.array(_sentences()), 2)
        return lambda: [network(**tokenizer(batch.tolist(), padding=True, return_tensors="pt")) for batch in batches]
    front_end = transformers.AutoFeatureExtractor.from_pretrained(name)
    encoder = network.encoder if row == "whisper" else network
    return lambda: encoder(**front_end(read_sound(Clip(clip)), sampling_rate=16_000, return_tensors="pt"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="*", choices=TITLES, default=TITLES)
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    print("| work | peer | ours | spread |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        write_clip(clip := Path(folder, "clip.mp4"))
        for row in arguments.rows:
            sides = ("peer", "ours") if row in ("text", "whisper", "wav2vec2") else ("ours",)
            jobs = {side: Job(side, {"row": row, "clip": str(clip)}, module="extraction") for side in sides}
            results = measure(jobs, arguments.repeats)
            cells = {side: f"{duration(x.seconds)}, {x.peak_bytes / 2**30:.1f} GiB" for side, x in results.items()}
            gain = f"**{results['peer'].seconds / results['ours'].seconds:.1f}x**, " if "peer" in results else ""
            widest = max(spread(result.times) for result in results.values())
            print(f"| {TITLES[row]} | {cells.get('peer', '')} | {gain}{cells['ours']} | {widest:.0%} |", flush=True)


if __name__ == "__main__":
    main()
