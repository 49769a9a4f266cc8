"""Sharing one stream's steps out among another's, by the ratio of their real lengths. Real steps are in front."""

from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, masked, step_numbers


def real_lengths(stream: Stream) -> Tensor:
    """int32 [batch, 1]"""
    return ops.sum(ops.cast(full_mask(stream), "int32"), axis=1, keepdims=True)


def stretch(stream: Stream, lengths: Tensor, steps: Tensor) -> Stream:
    """The stream with `lengths` [batch, 1] real steps, of `steps`: each is the mean over the time that it covers."""
    own = real_lengths(stream)
    # In units of 1 / (own * lengths) of the sample, every boundary is a whole number.
    new = ops.expand_dims(ops.cast(step_numbers(steps), "float32") * ops.cast(own, "float32"), 2)
    old_size, new_size = (ops.expand_dims(ops.cast(size, "float32"), 2) for size in (lengths, own))
    old = ops.cast(step_numbers(ops.shape(stream.values)[1]), "float32") * old_size
    overlap = ops.relu(ops.minimum(new + new_size, old + old_size) - ops.maximum(new, old))
    values = ops.cast(overlap / ops.maximum(new_size, 1), stream.values.dtype) @ stream.values
    return masked(values, (step_numbers(steps) < lengths) & (own > 0))


def run_starts(frames: Tensor, words: Tensor, steps: Tensor) -> Tensor:
    """[batch, steps]: whether frame j is the first of its word, floor(j words / frames). Lengths are [batch, 1]."""
    return ops.mod(step_numbers(steps) * words, ops.maximum(frames, 1)) < words


def run_ends(frames: Tensor, words: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """For each of `steps` words, the number of frames up to the end of its run, and whether it has any of its own."""
    word, words = step_numbers(steps), ops.maximum(words, 1)
    start, end = (ops.minimum((index * frames + words - 1) // words, frames) for index in (word, word + 1))
    return end, end > start
