"""The rows of the benchmark."""

from dataclasses import dataclass, field, replace
from typing import Any

from benchmarks.inputs import MULT_BATCH
from benchmarks.measure import Job

MOSI_BATCHES = 1284 / MULT_BATCH


@dataclass(frozen=True)
class Row:
    """`peers` maps a line's title to the peer's job. Each line compares the same timings of `ours`."""

    title: str
    ours: Job
    peers: dict[str, Job] = field(default_factory=dict)
    repeats: int = 7
    warm_ups: int = 1
    start: str = "warm"
    needs_mosi: bool = False


def _same(title: str, function: str, count: int, **arguments: Any) -> Row:
    job = Job(function, {**arguments, "count": count}, 1 / count)
    return Row(title, job, {title: job})


def _alone(title: str, count: int, **arguments: Any) -> Row:
    """A training step of a model that the peer's release does not have."""
    return Row(title, Job("step", {**arguments, "count": count}, 1 / count))


def _mosi(title: str, ours: Job, peers: dict[str, Job], **options: Any) -> Row:
    return Row(title, ours, {title + suffix: job for suffix, job in peers.items()}, needs_mosi=True, **options)


def _padded(aligned: bool, count: int) -> Job:
    return Job("padded_steps", {"aligned": aligned, "count": count}, MOSI_BATCHES / count)


_MULT: dict[str, Any] = {"model": "mult", "batch": MULT_BATCH, "steps": 50}

ROWS = {
    "mult_step": _same("MulT training step", "step", 6, **_MULT),
    "mult_wide_step": _same("MulT step, width 40", "step", 6, **_MULT | {"steps": 36, "width": 40, "num_heads": 8}),
    # After 25 calls, torch replays a recorded graph.
    "mult_inference": replace(_same("MulT inference, batch 24", "inference", 7, **_MULT), warm_ups=4),
    "aligned": _mosi("MulT epoch, aligned MOSI", Job("epoch", {"aligned": True}), {"": _padded(True, 6)}, repeats=3),
    "unaligned": _mosi(
        "MulT epoch, unaligned MOSI",
        Job("epoch", {"aligned": False}),
        {"": _padded(False, 1), ", peer given our batches": Job("trimmed_epoch")},
        repeats=2,
    ),
    "whole_run": _mosi(
        "20 epochs from process start",
        Job("whole_run", {"epochs": 20}),
        {"": Job("whole_run", {"epochs": 2}, scale=10)},
        repeats=1,
        start="process",
    ),
    "mfn_step": _same("MFN training step", "step", 30, model="mfn", batch=32, steps=20),
    "ef_lstm_step": _same("EF-LSTM training step", "step", 10, model="ef_lstm", batch=32, steps=50),
    "tfn_step": _same("TFN training step", "step", 6, model="tfn", batch=32, steps=50),
    "lmf_step": _same("LMF training step", "step", 25, model="lmf", batch=32, steps=50),
    "graph_mfn_step": _same("Graph-MFN training step", "step", 5, model="graph_mfn", batch=32, steps=50),
    # The peer's MCTN loops over the batch in place of the steps, so only equal sizes are equal work.
    "mctn_step": _same("MCTN training step", "step", 6, model="mctn", batch=32, steps=32),
    "self_mm_step": _same("Self-MM training step", "step", 40, model="self_mm", batch=32, steps=50),
    "misa_step": _same("MISA training step", "step", 15, model="misa", batch=16, steps=50),
    "tetfn_step": _alone("TETFN training step", 5, model="tetfn", batch=32, steps=50),
    "mmml_step": _alone("MMML training step", 3, model="mmml", batch=32, steps=50),
    "volumes_short": _same("Volumetric attention step, 50 steps", "volumes", 20, batch=32, steps=50),
    "volumes": _same("Volumetric attention step, 200 steps", "volumes", 6, batch=8, steps=200),
    "mult_latency": _same("MulT latency", "inference", 30, model="mult", batch=1, steps=50),
    "mfn_latency": _same("MFN latency", "inference", 60, model="mfn", batch=1, steps=20),
    "gramformer_latency": _same("GRAMformer latency", "inference", 60, model="gramformer", batch=1, steps=50),
    "first_step": Row("MulT, from building to the first step", Job("first_step"), repeats=1, start="cold"),
    "bfloat16": Row(
        "MulT step, bfloat16", Job("step", {**_MULT, "count": 4, "dtype": "mixed_bfloat16"}, 1 / 4), repeats=3
    ),
    "many_samples": Row(
        "20,000 samples, one cold epoch", Job("many_samples", {"samples": 20_000}), repeats=1, start="cold"
    ),
    **{
        f"{model}_long": Row(
            f"{title} inference, 2 x 5,000 steps, cold",
            Job("long_inference", {"model": model, "steps": 5000}),
            repeats=1,
            start="cold",
        )
        for model, title in {"mult": "MulT", "mfn": "MFN", "gramformer": "GRAMformer"}.items()
    },
}
