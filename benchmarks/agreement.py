"""Checks that the two sides are the same model: with the peer's weights, ours gives the peer's outputs."""

import numpy as np
import torch

import keras_mmfusion as mmf
from benchmarks import inputs, mmsa, ours


def check(name: str, peer: torch.nn.Module, timed: bool, **options: object) -> None:
    model = mmf.interop.from_torch(name, peer.state_dict(), **options)
    if timed and [w.shape for w in model.weights] != [w.shape for w in ours.build(name).weights]:
        raise SystemExit(f"The {name} that is timed does not have the peer's weights.")
    arrays, _ = inputs.dense(model.spec.streams, 3, 20)
    with torch.no_grad():
        expected = peer.eval()(*map(torch.from_numpy, arrays.values()))["M"].numpy()
    difference = np.abs(mmf.predict(model, arrays) - expected).max()
    print(f"{name} {options} differs from MMSA's by {difference:.0e}.")
    if not difference < 1e-4:
        raise SystemExit(1)


if __name__ == "__main__":
    check("mult", mmsa.mult(), True, num_heads=5, causal=False)
    check("mult", mmsa.mult(kernel=5, causal=True), False, num_heads=5, causal=True, conv_padding="valid")
    check("mfn", mmsa.mfn(), True)
