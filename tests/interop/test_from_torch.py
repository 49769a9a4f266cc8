from itertools import product

import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import apart, close, normal

WIDTHS = {"text": 5, "audio": 4, "vision": 3}
OPTIONS = {"num_heads": 2, "causal": False}
INPUTS = {name: normal(4, 6, width) for name, width in WIDTHS.items()}


def mult_state(kernel=1, targets="lav", positions=True):
    """A state dict of width 4, so that the original would skip the audio's convolution."""
    shapes = {f"proj_{letter}.weight": (4, width, kernel) for letter, width in zip("lav", WIDTHS.values(), strict=True)}
    stacks = {f"trans_{t}_with_{s}": 4 for t, s in product(targets, "lav") if t != s}
    linears = {"proj1": (8 * len(targets),) * 2, "proj2": (8 * len(targets),) * 2, "out_layer": (1, 8 * len(targets))}
    for stack, d in (stacks | {f"trans_{t}_mem": 8 for t in targets}).items():
        block = {
            "self_attn.out_proj": (d, d),
            "fc1": (4 * d, d),
            "fc2": (d, 4 * d),
            "layer_norms.0": (d,),
            "layer_norms.1": (d,),
        }
        linears |= {f"{stack}.layers.0.{name}": shape for name, shape in block.items()} | {f"{stack}.layer_norm": (d,)}
        shapes |= {
            f"{stack}.layers.0.self_attn.in_proj_weight": (3 * d, d),
            f"{stack}.layers.0.self_attn.in_proj_bias": (3 * d,),
        }
        shapes |= {f"{stack}.embed_positions._float_tensor": (1,)} if positions else {}
    for name, shape in linears.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    return {key: normal(*shape, seed=index) / 2 for index, (key, shape) in enumerate(shapes.items())}


def test_mmsas_convolutions_are_unpadded_and_it_has_no_positions():
    state = mult_state(kernel=3, positions=False)
    model = mmf.interop.from_torch("mult", {f"Model.{k}": x for k, x in state.items()}, conv_padding="valid", **OPTIONS)
    assert not model.add_positions
    # The same model with every stream already convolved, and so at the common width.
    convolved = {"audio": INPUTS["audio"]}
    for name, letter in (("text", "l"), ("vision", "v")):
        windows = np.lib.stride_tricks.sliding_window_view(INPUTS[name], 3, axis=1)
        convolved[name] = np.einsum("btik,oik->bto", windows, state[f"proj_{letter}.weight"])
        state[f"proj_{letter}.weight"] = np.zeros((4, 4, 3))
    close(mmf.predict(model, INPUTS), mmf.predict(mmf.interop.from_torch("mult", state, **OPTIONS), convolved), 1e-4)


def test_the_authors_single_target_model_leaves_its_idle_stacks_out():
    state = mult_state(targets="l")
    # Their constructor makes all three self-attention stacks, whichever targets are on.
    state |= {key: x for key, x in mult_state().items() if "_mem" in key and key not in state}
    assert mmf.interop.from_torch("mult", state, **OPTIONS).targets == ("text",)


def test_an_imported_model_is_never_scored_with_its_padding_removed():
    model = mmf.interop.from_torch("mult", mult_state(), **OPTIONS)
    mask, options = np.tile([0, 0, 1, 1, 1, 1], (4, 1)), {"labels": np.arange(4.0), "split": ["test"] * 4}
    padded = mmf.data.from_arrays(INPUTS, **options).test
    close(mmf.predict(model, padded), model.predict_on_batch(INPUTS))
    trimmed = mmf.data.from_arrays(INPUTS, masks={"text": mask}, **options).test
    for run in (
        lambda: mmf.evaluate(model, trimmed),
        lambda: model.evaluate(trimmed.batches()),
        lambda: mmf.predict(model, {**INPUTS, "text_mask": mask}),
    ):
        with pytest.raises(ValueError, match="trained with padding as data"):
            run()
    masking = mmf.interop.from_torch("mult", mult_state(), padding_is_data=False, **OPTIONS)
    apart(mmf.predict(masking, trimmed), mmf.predict(model, padded))


@pytest.mark.one_backend
def test_a_file_is_read_without_running_code(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({key: torch.tensor(x) for key, x in mult_state().items()}, tmp_path / "weights.pt")
    from_file, direct = (mmf.interop.from_torch("mult", x, **OPTIONS) for x in (tmp_path / "weights.pt", mult_state()))
    close(mmf.predict(from_file, INPUTS), mmf.predict(direct, INPUTS))

    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save({"weight": Touch()}, tmp_path / "model.pt")
    with pytest.raises(ValueError, match="holds more than weights"):
        mmf.interop.from_torch("mfn", tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("name", "state", "options", "message"),
    [
        ("mult", mult_state(), {}, r"do not tell \['num_heads', 'causal'\]"),
        ("mult", mult_state(kernel=3), OPTIONS, r"do not tell \['conv_padding'\]"),
        ("mult", {**mult_state(), "text_model.weight": np.ones(1)}, OPTIONS, "no place in the model.*text_model"),
        ("mfn", mult_state(), {}, "has no 'lstm_l.weight_ih'"),
        ("tfn", {}, {}, r"one of \['mult', 'mfn'\]"),
    ],
)
def test_what_cannot_be_imported_is_named(name, state, options, message):
    with pytest.raises(ValueError, match=message):
        mmf.interop.from_torch(name, state, **options)
