"""MMSA's MulT and MFN, loaded without the rest of that package and its dependencies."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from benchmarks.inputs import MFN_WIDTHS, MULT_WIDTHS

FOLDER = Path(__file__).parent / ".peer"


def install() -> None:
    if not (FOLDER / "MMSA").exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", FOLDER, "MMSA==2.2.1"]
        subprocess.run(command, check=True)


def _build(name: str, **arguments: Any) -> Any:
    # Empty stand-ins for the packages, whose own __init__ files import every model and trainer.
    for package in ("MMSA", "MMSA.models", "MMSA.models.singleTask", "MMSA.models.subNets"):
        module = sys.modules.setdefault(package, ModuleType(package))
        vars(module).update(__path__=[str(FOLDER.joinpath(*package.split(".")))], BertTextEncoder=None)
    model = getattr(importlib.import_module(f"MMSA.models.singleTask.{name}"), name)
    return model(SimpleNamespace(train_mode="regression", **arguments))


def mult(kernel: int = 1, causal: bool = False) -> Any:
    return _build(
        "MULT",
        use_bert=False,
        feature_dims=tuple(MULT_WIDTHS.values()),
        dst_feature_dim_nheads=(30, 5),
        nlevels=5,
        attn_mask=causal,
        embed_dropout=0.25,
        output_dropout=0.0,
        text_dropout=0.0,
        **dict.fromkeys(["attn_dropout", "attn_dropout_a", "attn_dropout_v", "relu_dropout", "res_dropout"], 0.1),
        **{f"conv1d_kernel_size_{letter}": kernel for letter in "lav"},
    )


def mfn() -> Any:
    hidden = {"NN1": 32, "NN2": 32, "gamma1": 64, "gamma2": 32, "out": 64}
    return _build(
        "MFN",
        feature_dims=tuple(MFN_WIDTHS.values()),
        hidden_dims=(64, 48, 32),
        memsize=400,
        windowsize=2,
        **{f"{name}Config": {"shapes": size, "drop": 0.2} for name, size in hidden.items()},
    )
