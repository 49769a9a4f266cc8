"""MMSA's MulT and MFN, trained on our arrays for as many epochs as ours."""

import copy
from typing import Any

import numpy as np
import torch

from benchmarks import mmsa
from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.training.recipe import recipe_for
from keras_mmfusion.zoo.models.mfn import MFN
from keras_mmfusion.zoo.models.mult import MulT
from results.scores import merit, scores

_STREAMS = 3
_LEARNING_RATE = 2e-3  # MMSA's own for both models on MOSI


def _arrays(data: Dataset, split: Split, strides: tuple[int, ...], aligned: bool) -> list[torch.Tensor]:
    """Standardised, and padded on the left, as these models read the last step.

    A stride's steps are put side by side. So the peer runs on as many steps as we do, and loses no value.
    """
    arrays = []
    for name, stride in zip(data.spec.streams, strides, strict=True):
        mean, deviation = data.train.streams[name].moments()
        samples = []
        for steps in split.streams[name].real_steps():
            steps = np.nan_to_num((steps - mean) / np.where(deviation > 0, deviation, 1))
            steps = np.pad(steps, [(-len(steps) % stride if len(steps) else stride, 0), (0, 0)])
            samples.append(torch.tensor(steps.reshape(-1, stride * len(mean)), dtype=torch.float32))
        arrays.append(samples)
    arrays += [[torch.zeros(1, 1)] * len(split)] * (_STREAMS - len(arrays))
    if aligned:  # as MMSA's `AlignSubNet` does, by average pooling
        lengths = [max(map(len, streams)) for streams in zip(*arrays, strict=True)]
        pool = torch.nn.functional.adaptive_avg_pool1d
        arrays = [[pool(x.T, n).T for x, n in zip(samples, lengths, strict=True)] for samples in arrays]
    return [torch.nn.utils.rnn.pad_sequence(x, batch_first=True, padding_side="left") for x in arrays]


def _forward(model: torch.nn.Module, arrays: list[torch.Tensor], rows: Any) -> torch.Tensor:
    """Without the padding that all of these rows have."""
    batch = [x[rows] for x in arrays]
    starts = [int(x.any(dim=2).any(dim=0).int().argmax()) for x in batch]
    if type(model).__name__ == "MFN":
        starts = [min(starts)] * len(batch)
    return model(*(x[:, start:] for x, start in zip(batch, starts, strict=True)))["M"]


def train(name: str, data: Dataset, seed: int) -> dict[str, Any]:
    """Keeps the best epoch on the validation split, as MMSA does. Returns its metrics."""
    mmsa.install()
    torch.manual_seed(seed)
    recipe, classes = recipe_for(name, data, {}), data.spec.task == "classification"
    strides = {"mult": MulT, "mfn": MFN}[name].auto_strides(data.spec)
    arrays = {split: _arrays(data, data[split], strides, name == "mfn") for split in ("train", "valid", "test")}
    shared = {"feature_dims": [x.shape[2] for x in arrays["train"]]}
    shared |= {"train_mode": "classification", "num_classes": data.spec.num_outputs} if classes else {}
    model = mmsa.mult(nlevels=1, **shared) if name == "mult" else mmsa.mfn(**shared)
    optimizer = torch.optim.Adam(model.parameters(), _LEARNING_RATE)
    labels = torch.tensor(data.train.labels).long() if classes else torch.tensor(data.train.labels)[:, None]
    loss = torch.nn.functional.cross_entropy if classes else torch.nn.functional.l1_loss

    @torch.inference_mode()
    def score(split: str) -> dict[str, float]:
        model.eval()
        outputs = [_forward(model, arrays[split], rows) for rows in torch.arange(len(data[split])).split(32)]
        return scores(data[split], torch.cat(outputs).numpy())

    best, waited, state = -np.inf, 0, None
    for _ in range(recipe.epochs):
        model.train()
        for rows in torch.randperm(len(labels)).split(recipe.batch_size):
            optimizer.zero_grad()
            loss(_forward(model, arrays["train"], rows), labels[rows]).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.8)
            optimizer.step()
        waited += 1
        if (found := merit(score("valid"))) > best:
            best, waited, state = found, 0, copy.deepcopy(model.state_dict())
        if waited >= recipe.patience:
            break
    model.load_state_dict(state)
    return {"valid": score("valid"), "test": score("test"), "parameters": sum(x.numel() for x in model.parameters())}
