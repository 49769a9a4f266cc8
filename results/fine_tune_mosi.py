"""Fine-tunes six blocks of RoBERTa-large on MOSI: python -m results.fine_tune_mosi

The blocks below them are frozen, so their features are extracted once. It needs the extra `hub`.
"""

from functools import cache, partial
from typing import Any

import keras_mmfusion as mmf

# isort: split
import keras

from keras_mmfusion.training.run_folder import write_json
from results import datasets, tables
from results.records import RECORDS, run_once

ENCODER = "FacebookAI/roberta-large"
FROZEN, TRAINED = 12, 6
_SEEDS = (0, 1, 2)


@cache
def upper_blocks() -> keras.Model:
    import keras_hub

    backbone = keras_hub.models.Backbone.from_preset(f"hf://{ENCODER}")
    x = values = keras.Input((None, backbone.hidden_dim), name="values")
    mask = keras.Input((None,), dtype="int32", name="padding_mask")
    for block in backbone.transformer_layers[FROZEN : FROZEN + TRAINED]:
        x = block(x, padding_mask=mask)
    return keras.Model({"values": values, "padding_mask": mask}, x)


def fine_tune(seed: int) -> dict[str, Any]:
    # The transcripts are in capitals.
    data = datasets.kept("mosi_lower", lambda: datasets.mosi(mmf.features.Text(ENCODER, layer=FROZEN, lowercase=True)))
    # No stream is missing in this set, and a hidden transcript would teach the encoder nothing.
    trained = mmf.train("gramformer", data, encoders={"text": upper_blocks()}, stream_dropout=0.0, seed=seed)
    return {"seed": seed, **{split: mmf.evaluate(trained, data[split]) for split in ("valid", "test")}}


def main() -> None:
    kept = datasets.KEPT / "runs" / "fine_tune_mosi"
    runs = [run_once(kept / f"gramformer {seed}.json", partial(fine_tune, seed)) for seed in _SEEDS]
    write_json(RECORDS / "fine_tune_mosi.json", {"gramformer": runs})
    tables.write_all()


if __name__ == "__main__":
    main()
