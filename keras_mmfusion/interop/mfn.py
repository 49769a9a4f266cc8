"""MFN checkpoints of the authors' code and of MMSA."""

from typing import Any

import numpy as np

from keras_mmfusion import zoo
from keras_mmfusion.interop.state_dict import STREAMS, StateDict, assign


def import_mfn(state: StateDict, **options: Any) -> zoo.FusionModel:
    lstms = [f"lstm_{letter}" for letter in STREAMS]
    widths = {name: state[f"lstm_{letter}.weight_ih"].shape[1] for letter, name in STREAMS.items()}
    found = {
        "width": [state[f"{lstm}.weight_hh"].shape[1] for lstm in lstms],
        "memory_units": len(state["att2_fc2.bias"]),
        "hidden_units": [len(state[f"{name}_fc1.bias"]) for name in ("att1", "att2", "gamma1", "gamma2", "out")],
        "num_outputs": len(state["out_fc2.bias"]),
    }
    model = zoo.mfn(widths, **{**found, **options})

    for index, (lstm, units) in enumerate(zip(lstms, model.width, strict=True)):
        bias = state[f"{lstm}.bias_ih"] + state[f"{lstm}.bias_hh"]
        assign(model.lstms, f"input_{index}", state[f"{lstm}.weight_ih"].T.reshape(-1, 4, units), bias.reshape(4, -1))
        model.lstms.recurrent_kernels[index].assign(state[f"{lstm}.weight_hh"].T.reshape(-1, 4, units))
    assign(model.attention, "hidden", *state.linear("att1_fc1"))
    assign(model.attention, "scores", *state.linear("att1_fc2"))

    # The gates' first layers see [attended; memory]. Ours keep the two parts apart.
    networks = {"proposal": "att2", "retain": "gamma1", "update": "gamma2"}
    kernels, biases = zip(*(state.linear(f"{theirs}_fc1") for theirs in networks.values()), strict=True)
    attended = len(kernels[0])
    assign(model.cell, "hidden", np.hstack([kernel[:attended] for kernel in kernels]), np.hstack(biases))
    model.cell.memory_kernel.assign(np.hstack([kernel[attended:] for kernel in kernels[1:]]))
    for ours, theirs in networks.items():
        assign(model.cell, ours, *state.linear(f"{theirs}_fc2"))
    for ours, theirs in (("hidden", "out_fc1"), ("output", "out_fc2")):
        weights = state.linear(theirs)
        if model.include_top:
            assign(model.head, ours, *weights)
    return model
