"""Runs Whisper on up to 30 s of sound: to hear its words, or to find when given words are said."""

import json
import zlib
from typing import Any

import numpy as np

from keras_mmfusion.features.media import SAMPLE_RATE
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.pretrained import Pretrained
from keras_mmfusion.features.speech import front_end
from keras_mmfusion.features.text import tokenizer_of
from keras_mmfusion.features.voice import loud_frames

SECONDS = 30
# Whisper's own estimate that nobody speaks, above which nothing is decoded.
_NO_SPEECH = 0.6
# A mean log probability below this is a guess, and so is text that compresses better than that.
_LEAST_CERTAINTY = -1.5
_MOST_COMPRESSION = 2.4
# The decoder looks about this far before the sound of a token.
_LEAD_FRAMES = 4


class Whisper:
    """A pinned model's network, tokenizer and settings. `language` is a code such as "en", or None to detect it."""

    def __init__(self, files: Pretrained, language: str | None) -> None:
        self.files = files
        self.settings = json.loads(files.file("generation_config.json").read_text(encoding="utf-8"))
        self.languages = {token.strip("<|>"): id for token, id in self.settings.get("lang_to_id", {}).items()}
        if language is not None and language not in (known := sorted(self.languages) or ["en"]):
            raise ValueError(f"`language` must be one of {known} for '{files.model}', but is {language!r}.")
        self.language = language
        self.tokenizer = tokenizer_of(files)
        self.end = self.settings["eos_token_id"]

    def hear(self, samples: np.ndarray) -> list[int]:
        """The likeliest token, one after another. None at all where Whisper would only be inventing them."""
        network = self.files.network("sdpa")
        sound, tokens, no_speech = self._listen(network, samples)
        if no_speech > _NO_SPEECH:
            return []
        heard: list[int] = []
        past, certainty = None, []
        while len(heard) < network.config.max_target_positions - 5:
            scores, result = _decode(network, sound, tokens, cache=past, use_cache=True)
            scores, past = scores[: self.end + 1], result.cache  # the ids above are markers
            scores[[token for token in self.settings["suppress_tokens"] if token < self.end]] = -np.inf
            tokens = [int(scores.argmax())]
            certainty.append(float(scores.log_softmax(0).max()))
            if tokens == [self.end]:
                break
            heard += tokens
            if self._loops(heard):
                return []
        has_words = any(map(str.isalnum, self.tokenizer.decode(heard)))
        return heard if has_words and np.mean(certainty) >= _LEAST_CERTAINTY else []

    def _loops(self, tokens: list[int]) -> bool:
        text = self.tokenizer.decode(tokens).encode()
        return len(text) > _MOST_COMPRESSION * len(zlib.compress(text))

    def place(self, samples: np.ndarray, words: list[str]) -> np.ndarray:
        """Each word's first frame, and the one after its last: where the decoder looks as it writes that word."""
        if not (heads := self.settings.get("alignment_heads")):
            raise ValueError(f"'{self.files.model}' cannot time words: it names no alignment_heads.")
        network = self.files.network("eager")  # which alone shows its attention
        sound, prompt, _ = self._listen(network, samples)
        parts = [self.tokenizer.encode(f" {word}", add_special_tokens=False).ids for word in words]
        tokens = [token for part in parts for token in part]
        if len(prompt + tokens) > network.config.max_target_positions:
            raise ValueError(f"The text that begins {' '.join(words)[:50]!r} is too long for its sound.")
        attention = _decode(network, sound, prompt + tokens, output_attentions=True)[1].cross_attentions
        frames = loud_frames(samples)
        # The position before a token is the one that writes it.
        looks = np.stack([attention[block][0, head, len(prompt) - 1 :].cpu().numpy() for block, head in heads])
        looks = looks[:, :, np.maximum(frames - _LEAD_FRAMES, 0)]
        looks = looks / (looks.sum(axis=2, keepdims=True) + 1e-12)
        looks = (looks - looks.mean(axis=1, keepdims=True)) / (looks.std(axis=1, keepdims=True) + 1e-12)
        first, last = best_path(looks.mean(axis=0)[:-1])
        ends = np.cumsum([len(part) for part in parts])
        return np.stack([frames[first[np.append(0, ends[:-1])]], frames[last[ends - 1]] + 1], axis=1)

    def _listen(self, network: Any, samples: np.ndarray) -> tuple[Any, list[int], float]:
        """The encoder's states, the tokens that ask for a transcript, and the probability that nobody speaks."""
        mel = front_end(self.files)(samples / np.abs(samples).max(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
        sound = network.encoder(mel.input_features.to(network.device)).last_hidden_state
        prompt, untimed = [self.settings["decoder_start_token_id"]], self.settings["no_timestamps_token_id"]
        odds = _decode(network, sound, prompt)[0].softmax(0).cpu().numpy()
        if self.languages:
            language = self.language or max(self.languages, key=lambda code: odds[self.languages[code]])
            prompt += [self.languages[language], self.settings["task_to_id"]["transcribe"]]
        return sound, [*prompt, untimed], float(odds[untimed - 1])  # <|nospeech|> has the id before


def _decode(network: Any, sound: Any, tokens: list[int], **options: Any) -> tuple[Any, Any]:
    """The scores of the next token, and all that the decoder gave."""
    ids = require("torch").tensor([tokens], device=network.device)
    result = network.decoder(input_ids=ids, encoder_hidden_states=sound, **options)
    return network.decoder.embed_tokens.weight @ result.last_hidden_state[0, -1], result


def best_path(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's first and last column, on the path from corner to corner, right and down, with the highest sum."""
    rows, columns = scores.shape
    sums = np.cumsum(scores, axis=1, dtype="float64")
    best, entries = np.append(0, np.full(columns - 1, -np.inf)), []
    for row in range(rows):
        entries.append(best - sums[row] + scores[row])  # the worth of entering this row at each column
        best = sums[row] + np.maximum.accumulate(entries[-1])
    turns = [columns - 1]
    for entry in reversed(entries):
        turns.append(int(entry[: turns[-1] + 1].argmax()))
    path = np.array(turns[::-1])
    # The column of a turn belongs to the later row, unless the earlier one would be left with none.
    return path[:-1], np.append(np.maximum(path[1:-1] - 1, path[:-2]), columns - 1)
