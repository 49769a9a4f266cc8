"""Sentences as token ids, or as a pretrained encoder's token features."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.pretrained import Pretrained

MAX_TOKENS = 512
_MAX_CHARACTERS = 100 * MAX_TOKENS
_TOKENS_AT_ONCE = 1024
# These do nothing after their last block, so the blocks above `layer` can be left out.
_PLAIN_STACKS = ("bert", "distilbert", "roberta", "xlm-roberta")


@dataclass(frozen=True)
class Tokens(Pretrained):
    """Token ids [steps, 1], for a stream with a trainable encoder in front. It needs no PyTorch.

    Args:
        model: A name on the Hugging Face Hub, or a folder, with a tokenizer.json.
        lowercase: Whether to lower the case first: for a cased model and transcripts in capitals.
        revision: A branch, tag or commit. The config records the commit.
    """

    kind = "tokens"
    reads = "text"
    batch_size = 256

    model: str = "google-bert/bert-base-uncased"
    lowercase: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.flag("lowercase", self.lowercase)

    def tokens(self, text: str) -> list[str]:
        """The piece of the text that each step stands for, or a marker such as [CLS]."""
        if not (text := self._clean(text)):
            return []
        found = self.pinned()._encode([text])[0]
        return [text[slice(*span)].strip() or token for token, span in zip(found.tokens, found.offsets, strict=True)]

    def word_numbers(self, text: str) -> list[int]:
        """For each step, the place of its word in `text.split()`; or -1, for a marker."""
        text = self._clean(text)
        spans = self.pinned()._encode([text])[0].offsets
        return [text.count(" ", 0, end) if text[start:end].strip() else -1 for start, end in spans]

    def compute(self, sources: Sequence[Any]) -> list[np.ndarray | None]:
        texts, pinned = [self._clean(source) for source in sources], self.pinned()
        distinct = list(dict.fromkeys(filter(None, texts)))
        steps = pinned._from_ids([found.ids for found in pinned._encode(distinct)]) if distinct else []
        return list(map(dict(zip(distinct, steps, strict=True)).get, texts))

    def _from_ids(self, sentences: list[list[int]]) -> list[np.ndarray]:
        return [np.array(ids, "float32")[:, None] for ids in sentences]

    def _clean(self, text: Any) -> str:
        if not isinstance(text, str | None):
            raise ValueError(f"A sentence must be text or None, but is {text!r}.")
        text = unicodedata.normalize("NFC", " ".join((text or "").split()))
        return text.lower() if self.lowercase else text

    def _encode(self, texts: list[str]) -> list[Any]:
        tokenizer = tokenizer_of(self)
        limit = min(MAX_TOKENS, self.settings().get("max_position_embeddings", MAX_TOKENS))
        encoded = []
        for text in texts:
            text.encode()  # names a lone surrogate, which the tokenizer would call a wrong type
            if len(text) > _MAX_CHARACTERS or len(found := tokenizer.encode(text)) > limit:
                raise ValueError(f"The text that begins {text[:50]!r} is over the limit of {limit} tokens. Split it.")
            encoded.append(found)
        return encoded


@dataclass(frozen=True)
class Text(Tokens):
    """A step for each token of a sentence, [CLS] and its like included, from an encoder such as BERT or RoBERTa.

    Args:
        model: A name on the Hugging Face Hub, or a folder, with a tokenizer.json and a model.safetensors.
        layer: The number of blocks below the features: 0 is the embeddings, and -1 the top.
        lowercase, revision: As for `Tokens`.
    """

    kind = "text"

    layer: int = -1

    def pinned(self) -> Self:
        pinned = super().pinned()
        settings = pinned.settings()
        depth = settings.get("num_hidden_layers", settings.get("n_layers"))
        if depth is None or settings.get("is_encoder_decoder"):
            raise ValueError(f"'{self.model}' is a {settings.get('model_type')} model, not an encoder such as BERT.")
        return replace(pinned, layer=self.layer_number(self.layer, depth))

    def _from_ids(self, sentences: list[list[int]]) -> list[np.ndarray]:
        shorter = {"num_hidden_layers": max(self.layer, 1)} if self.settings()["model_type"] in _PLAIN_STACKS else {}
        torch, network = require("torch"), self.network("eager", **shorter)
        waiting = sorted(range(len(sentences)), key=lambda row: -len(sentences[row]))
        found: dict[int, np.ndarray] = {}
        while waiting:
            longest = len(sentences[waiting[0]])
            rows, waiting = waiting[: _TOKENS_AT_ONCE // longest], waiting[_TOKENS_AT_ONCE // longest :]
            ids = torch.full((len(rows), longest), network.config.pad_token_id or 0)
            mask = torch.zeros_like(ids)
            for place, row in enumerate(rows):
                ids[place, : len(sentences[row])] = torch.tensor(sentences[row])
                mask[place, : len(sentences[row])] = 1
            ids, mask = ids.to(network.device), mask.to(network.device)
            every_layer = network(input_ids=ids, attention_mask=mask, output_hidden_states=True).hidden_states
            states = every_layer[self.layer].cpu()
            found |= {row: state[: len(sentences[row])].numpy() for row, state in zip(rows, states, strict=True)}
        return [found[row] for row in range(len(sentences))]


def tokenizer_of(pinned: Pretrained) -> Any:
    return _tokenizer(pinned.file("tokenizer.json"), pinned.revision)


@cache
def _tokenizer(path: Path, revision: str | None) -> Any:
    tokenizer = require("tokenizers").Tokenizer.from_file(str(path))
    # The file may ask for both.
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
