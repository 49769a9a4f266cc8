"""Trains one data set's presets over its seeds, and keeps the best on validation: python -m results.run mex"""

import argparse
import json
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.zoo.presets import write_preset
from results import datasets, presets, tables
from results.records import MAIN, ZOO


def train(name: str, data: Dataset, options: dict[str, Any], keep: Path, seed: int) -> dict[str, Any]:
    model = mmf.train(name, data, seed=seed, verbose=0, **options)
    write_preset(model, keep / f"seed-{seed}")
    return {"seed": seed, "valid": mmf.evaluate(model, data.valid)}


def run_once(path: Path, job: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        started = time.process_time()
        result = job()
        write_json(path, {**result, "cpu_seconds": round(time.process_time() - started)})
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=datasets.NAMES)
    name = parser.parse_args().name
    data, work = datasets.load(name), datasets.KEPT / "runs" / name
    recipe = json.loads((ZOO / name / "recipe.json").read_text())
    rows = {
        model: [
            run_once(
                work / f"{model} {seed}.json", partial(train, model, data, recipe["options"].get(model, {}), work, seed)
            )
            for seed in recipe["seeds"]
        ]
        for model in MAIN
    }
    presets.publish(name, data, rows, work)
    tables.write_all()


if __name__ == "__main__":
    main()
