"""The peer's side of each workload. A function sets up, and returns what is timed."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from benchmarks import inputs, mmsa
from benchmarks.direct_volumes import DirectGRAMformer, DirectVolumetricAttention
from benchmarks.inputs import MULT_BATCH, MULT_WIDTHS, Arrays

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MODELS = {
    **{name: getattr(mmsa, name) for name in ("mult", "mfn", "ef_lstm", "tfn", "lmf")},
    "graph_mfn": lambda: mmsa.graph_mfn(DEVICE),
    "mctn": lambda: mmsa.mctn(DEVICE),
    "gramformer": lambda: DirectGRAMformer(list(MULT_WIDTHS.values()), width=64, heads=4, depth=4),
}
Batch = tuple[Arrays, np.ndarray]


def _forward(model: torch.nn.Module, arrays: Arrays) -> torch.Tensor:
    output = model(*(torch.from_numpy(x).to(DEVICE) for x in arrays.values()))
    return output["M"] if isinstance(output, dict) else output


def _loss(model: torch.nn.Module, arrays: Arrays, labels: np.ndarray, own: mmsa.Loss | None) -> torch.Tensor:
    targets = torch.from_numpy(labels).to(DEVICE)
    if own:
        return own(*(torch.from_numpy(x).to(DEVICE) for x in arrays.values()), targets)
    if type(model).__name__ == "MCTN":  # it computes its own
        return model(*(torch.from_numpy(x).to(DEVICE) for x in arrays.values()), targets, None)[0]
    return (_forward(model, arrays) - targets).abs().mean()


def _batches(arrays: Arrays, labels: np.ndarray, size: int) -> list[Batch]:
    cuts = [slice(start, start + size) for start in range(0, len(labels), size)]
    return [({name: x[cut] for name, x in arrays.items()}, labels[cut]) for cut in cuts]


def _training(model: torch.nn.Module, batches: Iterable[Batch], own: mmsa.Loss | None = None) -> Callable[[], None]:
    optimizer = torch.optim.Adam(model.to(DEVICE).parameters(), 1e-3)

    def run() -> None:
        model.train()
        for arrays, labels in batches:
            optimizer.zero_grad()
            loss = _loss(model, arrays, labels, own)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.8)
            optimizer.step()
            loss.item()

    return run


def _inference(model: torch.nn.Module, batches: Iterable[Batch]) -> Callable[[], Any]:
    model.to(DEVICE).eval()
    return torch.inference_mode()(lambda: [_forward(model, arrays).cpu().numpy() for arrays, _ in batches])


def step(model: str, batch: int, steps: int, count: int, **sizes: int) -> Callable[[], None]:
    with_losses = {"self_mm": lambda: mmsa.self_mm(batch * count, DEVICE), "misa": mmsa.misa}
    built, loss = with_losses[model]() if model in with_losses else (MODELS[model](**sizes), None)
    return _training(built, _batches(*inputs.for_model(model, batch * count, steps), batch), loss)


def inference(model: str, batch: int, steps: int, count: int) -> Callable[[], Any]:
    return _inference(MODELS[model](), _batches(*inputs.for_model(model, batch * count, steps), batch))


def padded_steps(aligned: bool, count: int) -> Callable[[], None]:
    """Padded batches all cost the same, so a few stand for the epoch."""
    samples, labels = inputs.mosi("train", aligned)
    rows = slice(count * MULT_BATCH)
    arrays = inputs.left_padded(samples, inputs.ALIGNED_STEPS if aligned else inputs.UNALIGNED_STEPS, rows)
    return _training(mmsa.mult(), _batches(arrays, labels[rows], MULT_BATCH))


def trimmed_epoch() -> Callable[[], None]:
    from benchmarks.ours import mosi

    batches = mosi(aligned=False).train.batches(MULT_BATCH)
    return _training(mmsa.mult(), [({name: x[name] for name in MULT_WIDTHS}, y[:, None]) for x, y in batches])


def whole_run(epochs: int) -> Callable[[], None]:
    train, valid = (
        _batches(inputs.left_padded(samples, inputs.ALIGNED_STEPS), labels, MULT_BATCH)
        for samples, labels in (inputs.mosi(split, aligned=True) for split in ("train", "valid"))
    )
    model = mmsa.mult()
    epoch = _training(model, train)

    def run() -> None:
        for _ in range(epochs):
            epoch()
            _inference(model, valid)()

    return run


def volumes(batch: int, steps: int, count: int, width: int = 64) -> Callable[[], None]:
    arrays, _ = inputs.dense(dict.fromkeys("qab", width), batch * count, steps)
    return _training(DirectVolumetricAttention(width, heads=4), _batches(arrays, arrays["q"], batch))
