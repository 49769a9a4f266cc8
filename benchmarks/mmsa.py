"""MMSA's models, loaded without the rest of that package and its dependencies."""

import importlib
import itertools
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import torch

from benchmarks.inputs import MFN_WIDTHS, MULT_WIDTHS, widths_for

FOLDER = Path(__file__).parent / ".peer"
_WIDTHS = tuple(MFN_WIDTHS.values())
_USUAL = {"train_mode": "regression", **dict.fromkeys(["dataset_name", "use_finetune", "transformers", "pretrained"])}
# From a batch's streams and labels.
Loss = Callable[..., torch.Tensor]


def install() -> None:
    if not (FOLDER / "MMSA").exists():
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", FOLDER, "MMSA==2.2.1"]
        subprocess.run(command, check=True)


class _GivenFeatures(torch.nn.Module):
    """Takes the place of BERT: it returns the `features` that were set, whatever the tokens."""

    def __init__(self, **_: Any) -> None:
        super().__init__()

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        return self.features


def _load(path: str) -> Any:
    """The class that has the name of its module."""
    # Empty stand-ins for the packages, whose own __init__ files import every model and trainer.
    groups = [f".{kind}{part}" for kind in ("models", "trains") for part in ("", ".singleTask", ".multiTask")]
    for package in (f"MMSA{name}" for name in ("", ".utils", ".models.subNets", *groups)):
        module = sys.modules.setdefault(package, ModuleType(package))
        vars(module).update(__path__=[str(FOLDER.joinpath(*package.split(".")))], BertTextEncoder=_GivenFeatures)
    vars(sys.modules["MMSA.utils"]).update(MetricsTop=MagicMock(), dict_to_str=None)
    parts = importlib.import_module("MMSA.models.subNets.FeatureNets")
    vars(sys.modules["MMSA.models.subNets"]).update(SubNet=parts.SubNet, TextSubNet=parts.TextSubNet)
    return getattr(importlib.import_module(f"MMSA.{path}"), path.rpartition(".")[2])


def _build(name: str, changes: dict[str, Any] | None = None, **arguments: Any) -> Any:
    return _load(f"models.singleTask.{name}")(SimpleNamespace(**{**_USUAL, **arguments, **(changes or {})}))


def mult(kernel: int = 1, causal: bool = False, width: int = 30, num_heads: int = 5, **changes: Any) -> Any:
    return _build(
        "MULT",
        changes,
        use_bert=False,
        feature_dims=tuple(MULT_WIDTHS.values()),
        dst_feature_dim_nheads=(width, num_heads),
        nlevels=5,
        attn_mask=causal,
        embed_dropout=0.25,
        output_dropout=0.0,
        text_dropout=0.0,
        **dict.fromkeys(["attn_dropout", "attn_dropout_a", "attn_dropout_v", "relu_dropout", "res_dropout"], 0.1),
        **{f"conv1d_kernel_size_{letter}": kernel for letter in "lav"},
    )


def mfn(**changes: Any) -> Any:
    hidden = {"NN1": 32, "NN2": 32, "gamma1": 64, "gamma2": 32, "out": 64}
    return _build(
        "MFN",
        changes,
        feature_dims=_WIDTHS,
        hidden_dims=(64, 48, 32),
        memsize=400,
        windowsize=2,
        **{f"{name}Config": {"shapes": size, "drop": 0.2} for name, size in hidden.items()},
    )


def ef_lstm() -> Any:
    return _build("EF_LSTM", feature_dims=_WIDTHS, seq_lens=50, hidden_dims=128, num_layers=4, dropout=0.5)


def tfn() -> Any:
    sizes = {"hidden_dims": (128, 32, 128), "text_out": 32, "post_fusion_dim": 64}
    return _build("TFN", feature_dims=_WIDTHS, dropouts=[0.3] * 4, **sizes)


def lmf() -> Any:
    return _build("LMF", feature_dims=_WIDTHS, hidden_dims=(128, 16, 128), rank=3, dropouts=[0.3] * 4)


def graph_mfn(device: str) -> Any:
    hidden = {"NN": 100, "gamma1": 100, "gamma2": 100, "out": 200}
    return _build(
        "Graph_MFN",
        feature_dims=_WIDTHS,
        hidden_dims=(64, 64, 64),
        memsize=300,
        inner_node_dim=64,
        device=device,
        **{f"{name}Config": {"shapes": size, "drop": 0.2} for name, size in hidden.items()},
    )


def mctn(device: str) -> Any:
    model = _build("MCTN", hid_dim=32, output_dim=_WIDTHS[0], max_seq_len=50, use_bert=False)
    model.seq2seq1.device = model.seq2seq2.device = device
    return model


def _tokens(features: torch.Tensor) -> torch.Tensor:
    """What BERT would take: ids, a mask and segments."""
    return torch.ones(len(features), 3, features.shape[1], device=features.device)


def self_mm(samples: int, device: str) -> tuple[Any, Loss]:
    """The model, and its trainer's loss and relabelling of a batch, as from the second epoch on."""
    heads = {"M": "fusion", "T": "text", "A": "audio", "V": "video"}
    settings = SimpleNamespace(
        **_USUAL,
        **{f"post_{head}_{key}": x for head in heads.values() for key, x in {"dim": 64, "dropout": 0.1}.items()},
        **{f"{letter}_lstm_{key}": x for letter in "av" for key, x in {"layers": 1, "dropout": 0.0}.items()},
        **{"a_lstm_hidden_size": 16, "v_lstm_hidden_size": 32, "audio_out": 16, "video_out": 32, "text_out": 768},
        **{"need_data_aligned": True, "train_samples": samples, "device": device, "H": 3.0, "excludeZero": True},
        feature_dims=tuple(widths_for("self_mm").values()),
    )
    model, trainer = (_load(f"{kind}.multiTask.SELF_MM")(settings) for kind in ("models", "trains"))
    trainer.init_labels(torch.arange(samples), torch.randn(samples, device=device))
    trainer.update_centers()
    starts = itertools.count()

    def loss(text: torch.Tensor, audio: torch.Tensor, vision: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        model.text_model.features = text
        rows = (next(starts) * len(text) + torch.arange(len(text))) % samples
        outputs = model(_tokens(text), (audio, 0), (vision, 0))
        names = {task: trainer.name_map[task] for task in heads}
        total = sum(trainer.weighted_loss(outputs[t], trainer.label_map[n][rows], rows, n) for t, n in names.items())
        features = [outputs[f"Feature_{letter}"].detach() for letter in "ftav"]
        trainer.update_labels(*features, 2, rows, outputs)
        trainer.update_features(*features, rows)
        trainer.update_centers()
        return total

    return model, loss


def misa() -> tuple[Any, Loss]:
    """The model, and its trainer's losses."""
    sizes = {"feature_dims": tuple(widths_for("misa").values()), "hidden_size": 128, "dropout": 0.2}
    settings = SimpleNamespace(**_USUAL, **sizes, use_bert=True, use_cmd_sim=True, rnncell="lstm")
    model, trainer = (_load(f"{kind}.singleTask.MISA")(settings) for kind in ("models", "trains"))
    trainer.model = SimpleNamespace(Model=model)

    def loss(text: torch.Tensor, audio: torch.Tensor, vision: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        model.bertmodel.features = text
        error = trainer.criterion(model(_tokens(text), audio, vision)["M"], labels)
        return error + 0.3 * trainer.get_cmd_loss() + 0.1 * trainer.get_diff_loss() + trainer.get_recon_loss()

    return model, loss
