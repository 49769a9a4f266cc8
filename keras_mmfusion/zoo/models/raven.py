"""RAVEN, the Recurrent Attended Variation Embedding Network (Wang et al., AAAI 2019)."""

from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, glorot, serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step, full_mask, gather_steps, masked, union
from keras_mmfusion.ops.runs import real_lengths, run_ends, run_starts
from keras_mmfusion.ops.timing import pad_together
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register

_TINY = 1e-12


@serializable
class RAVEN(RecurrentModel):
    """Each step of one stream, a "word", is shifted by what the other streams do during it.

        s = W [w_1 h_1; ...; w_M h_M],  w_m = sigmoid(u_m . [h_m; e] + b_m),  e' = e + min(beta |e| / |s|, 1) s

    where h_m is the last state of an LSTM over the word's own run of frames. An LSTM then reads the shifted words.
    With align="ctc", the other streams are first mapped onto the words, which leaves one frame for each.

    Args:
        anchor: The name of the stream of words. The default is the first.
        width: The width of the words' embedding e, and of the LSTM that reads them.
        frame_units: The units of the LSTMs over frames.
        beta: The longest shift, as a share of the word's length.
        dropout: The dropout rate on the shifted words, and before the output.
        **kwargs: See `FusionModel`.
    """

    stream_options = ("anchor",)
    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        anchor: str | None = None,
        width: int = 64,
        frame_units: int = 32,
        beta: float = 1.0,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.anchor = spec.one_stream("anchor", anchor)
        self.width = checks.positive("width", width)
        self.frame_units = checks.positive("frame_units", frame_units)
        self.beta = checks.non_negative("beta", beta)
        self.dropout = checks.rate("dropout", dropout)

        own, others = self.one_and_others(self.anchor, self.stem.widths)
        self.add_aligner([own, *others])
        self._shares_steps = spec.aligned or self.aligner is not None
        self.frame_lstms = built_lstms(others, frame_units, **self.part("frame_lstms"))
        self.shifts = MapLayer(**self.part("shifts"))
        self.shifts.add_dense("word", own, width)
        for index in range(len(others)):
            self.shifts.add_dense(f"gate_{index}", frame_units + width, 1)
        self.shifts.add_dense("shift", len(others) * frame_units, width)
        # It stands for a missing word. A zero vector would allow no shift.
        self.blank_word = self.add_weight((width,), glorot(3, 3), name="blank_word")
        self.shifts.built = True
        self.word_lstm = built_lstms([width], width, **self.part("word_lstm"))
        self.finish(width, dropout, 0)

    def _run_states(self, words: Stream, others: list[Stream]) -> list[Tensor]:
        """Each h_m, [batch, words, units], from one pass over the frames that restarts at every word."""
        others, count = pad_together(others), real_lengths(words)
        frames, steps = (ops.shape(stream.values)[1] for stream in (others[0], words))
        # Aligned streams have one frame for each word, which may be a hole.
        lengths = [count if self._shares_steps else real_lengths(stream) for stream in others]
        restarts = [run_starts(length, count, frames) for length in lengths]
        (record,), *_ = self.frame_lstms.run(others, record=("hidden",), restarts=restarts)
        states, results = self.frame_lstms.separate(ops.transpose(record, (1, 0, 2))), []
        for stream, length, state in zip(others, lengths, states, strict=True):
            ends, has_frames = run_ends(length, count, steps)
            results.append(masked(gather_steps(state, ends), stream.mask if self._shares_steps else has_frames).values)
        return results

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        anchor, others = self.one_and_others(self.anchor, streams)
        if self.aligner is not None:
            anchor, *others = streams = self.common_steps([anchor, *others], training)
        maps, real = self.shifts.read_maps(), ops.expand_dims(full_mask(anchor), -1)
        e = ops.where(real, dense(anchor.values, maps["word"]), self.shifts.read(self.blank_word))
        words = at_least_one_step(Stream(e, union([x.mask for x in streams]) if self._shares_steps else anchor.mask))
        gated = [
            ops.sigmoid(dense(ops.concatenate([h, e], axis=-1), maps[f"gate_{index}"])) * h
            for index, h in enumerate(self._run_states(words, others))
        ]
        shift = dense(ops.concatenate(gated, axis=-1), maps["shift"])
        share = ops.minimum(self.beta * _norm(e) / _norm(shift), 1)
        shifted = self.shifts.drop(e + ops.cast(share, e.dtype) * shift, self.dropout, training)
        return self.word_lstm.summarize([Stream(shifted, words.mask)], self.spec.per_step)


def _norm(x: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(ops.cast(x, "float32")), axis=-1, keepdims=True) + _TINY)


def _choices(spec: Spec) -> Choices:
    return {
        "anchor": tuple(spec.streams),
        "width": (64, 32, 128),
        "frame_units": (32, 16, 64),
        "beta": (1.0, 0.2, 3.0),
        "dropout": (0.2, 0.0, 0.1, 0.4),
    }


@register(Recipe(learning_rate=6e-3), _choices)
def raven(data: Data = None, **options: Any) -> RAVEN:
    """Builds a compiled `RAVEN` for a dataset, or for a dict of stream widths."""
    return build(RAVEN, data, **options)
