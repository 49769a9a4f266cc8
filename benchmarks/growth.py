"""How MulT and GRAMformer grow with the number of streams."""

from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.measure import Job, measure

STREAMS = (2, 3, 4, 6, 8)
MODELS = {"mult": "MulT", "gramformer": "GRAMformer"}
_STEPS = 3


def draw_growth(backend: str, path: Path) -> None:
    results = {}
    for model, streams in product(MODELS, STREAMS):
        job = Job("streams_step", {"model": model, "streams": streams, "count": _STEPS}, 1 / _STEPS)
        results[model, streams] = measure({backend: job}, repeats=3)[backend]
    # Only now: a child's peak memory starts at its parent's, which a backend would raise.
    from benchmarks.ours import with_streams

    figure = Figure(figsize=(10, 3), layout="constrained")
    axes = figure.subplots(1, 3)
    for model, title in MODELS.items():
        points = []
        for streams in STREAMS:
            result, millions = results[model, streams], with_streams(model, streams).count_params() / 1e6
            points.append((millions, 1000 * result.seconds, result.peak_bytes / 2**30))
            print(f"{title}, {streams} streams: {millions:.2f} M, {points[-1][1]:.0f} ms, {points[-1][2]:.1f} GiB")
        for axis, values in zip(axes, zip(*points, strict=True), strict=True):
            axis.plot(STREAMS, values, marker="o", label=title)
    labels = ("Parameters (millions)", f"Training step on {backend} (ms)", "Peak process memory (GiB)")
    for axis, label in zip(axes, labels, strict=True):
        axis.set(title=label, xlabel="Streams", xticks=STREAMS, ylim=(0, None))
        axis.grid(alpha=0.3)
    axes[0].legend()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)
