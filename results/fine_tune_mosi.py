"""Fine-tunes RoBERTa on MOSI, in GRAMformer and on the text alone, and writes fine_tune_mosi.json beside this file.

    pip install ".[hub,torch]"
    MMFUSION_SHARED=FOLDER KERAS_BACKEND=torch python -m results.fine_tune_mosi

Runs are kept in results/.runs, so the same command resumes.
"""

import argparse
from pathlib import Path
from typing import Any

import keras_mmfusion as mmf
from keras_mmfusion.features import Tokens
from keras_mmfusion.training.run_folder import as_json, write_json
from results.datasets import mosi

ENCODER = "FacebookAI/roberta-base"
MODELS = ("gramformer", "single_stream")
# No stream is missing in this set, and a hidden transcript would teach the encoder nothing.
OPTIONS = {"stream_dropout": 0.0}
HERE = Path(__file__).parent


def backbone() -> Any:
    import keras_hub

    model = keras_hub.models.Backbone.from_preset(f"hf://{ENCODER}", dtype="mixed_bfloat16")
    model.token_embedding.trainable = False  # a third of the weights, few of which this set would touch
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--validation-only", action="store_true", help="leave the test split alone; write no record")
    arguments = parser.parse_args()
    splits = ("valid",) if arguments.validation_only else ("valid", "test")
    data = mosi(Tokens(ENCODER, lowercase=True))  # the transcripts are in capitals
    encoders, runs = {"text": backbone()}, []
    for seed in range(arguments.seeds):
        for name in MODELS:
            folder = HERE / ".runs" / "fine_tune_mosi" / f"{name}-{seed}"
            model = mmf.train(name, data, encoders=encoders, seed=seed, directory=folder, **OPTIONS)
            scores = {split: mmf.evaluate(model, data[split]) for split in splits}
            print(name, seed, scores, flush=True)
            record = model.training_record or {}
            history = {"best_epoch": record["best_epoch"], "val_loss": [x["val_loss"] for x in record["history"]]}
            runs.append({"model": name, "seed": seed, **history, **scores})
    if not arguments.validation_only:
        kept = {key: record["settings"][key] for key in ("encoders", "epochs", "batch_size", "learning_rate")}
        rate = round(kept["learning_rate"] * record["settings"]["encoder_share"], 10)
        settings = {"encoder": ENCODER, **kept, "encoder_learning_rate": rate, **OPTIONS}
        origin = {key: record[key] for key in ("data_hash", "versions")}
        write_json(HERE / "fine_tune_mosi.json", as_json({"settings": settings, **origin, "runs": runs}))


if __name__ == "__main__":
    main()
