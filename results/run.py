"""Trains what one data set's table needs, records it, and makes the set's presets. It resumes if interrupted.

python -m results.run mex              # the presets: MulT, MFN and GRAMformer, over the recipe's seeds
python -m results.run mex --all        # and the rest of the table
"""

import argparse
import json
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.training.run_folder import write_json
from keras_mmfusion.zoo.presets import write_preset
from results import datasets, presets, probe, tables
from results.records import MAIN, RECORDS, ZOO, read_records

Job = Callable[[int], dict[str, Any]]


def ours(name: str, data: Dataset, options: dict[str, Any], keep: Path | None, seed: int) -> dict[str, Any]:
    model = mmf.train(name, data, seed=seed, verbose=0, **options)
    if keep:
        write_preset(model, keep / f"seed-{seed}")
    scores = {split: mmf.evaluate(model, data[split]) for split in ("valid", "test")}
    record = model.training_record
    return {**scores, "parameters": model.count_params(), "versions": record["versions"], "data": record["data_hash"]}


def theirs(name: str, data: Dataset, seed: int) -> dict[str, Any]:
    from results import peer

    return peer.train(name, data, seed)


def only(data: Dataset, names: list[str]) -> Dataset:
    lengths = dict(zip(data.spec.streams, data.spec.lengths, strict=True))
    spec = replace(
        data.spec,
        streams={name: data.spec.streams[name] for name in names},
        lengths=tuple(lengths[name] for name in names),
    )
    splits = [data[split] for split in SPLITS]
    return Dataset(spec, *(replace(x, spec=spec, streams={name: x.streams[name] for name in names}) for x in splits))


def jobs(data: Dataset, recipe: dict[str, Any], work: Path, everything: bool) -> dict[str, Job]:
    options = recipe["options"]
    found: dict[str, Job] = {name: partial(ours, name, data, options.get(name, {}), work) for name in MAIN}
    if not everything:
        return found
    three = only(data, recipe["three_streams"]) if "three_streams" in recipe else data
    for name in ("mult", "mfn"):
        found[f"MMSA's {name}"] = partial(theirs, name, three)
        if three is not data:
            found[f"{name}, three streams"] = partial(ours, name, three, {}, None)
    for stream in data.spec.streams:
        found[f"{stream} alone"] = partial(ours, "single_stream", only(data, [stream]), {}, None)
    if recipe.get("every_model"):
        others = [name for name in mmf.zoo.list_models() if name not in (*MAIN, "single_stream")]
        found |= {name: partial(ours, name, data, {}, None) for name in others}
    return found


def run_once(path: Path, job: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        started = time.process_time()
        result = job()
        write_json(path, {**result, "cpu_seconds": round(time.process_time() - started)})
    return json.loads(path.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=datasets.NAMES)
    parser.add_argument("--all", action="store_true", help="also the baselines, the probes and MMSA's models")
    arguments = parser.parse_args()
    name, work = arguments.name, datasets.KEPT / "runs" / arguments.name
    data, recipe = datasets.load(name), json.loads((ZOO / name / "recipe.json").read_text())

    rows: dict[str, list[dict[str, Any]]] = {}
    for seed in recipe["seeds"]:
        for row, job in jobs(data, recipe, work, arguments.all).items():
            result = run_once(work / f"{row} {seed}.json", partial(job, seed))
            rows.setdefault(row, []).append({"seed": seed, **result})
            print(f"{name}, {row}, seed {seed}: {result['cpu_seconds']} s, validation {result['valid']}", flush=True)
    for row, late in {"linear probe": False, "linear probe, late": True}.items() if arguments.all else ():
        rows[row] = [run_once(work / f"{row}.json", partial(probe.train, data, late))]
    write_json(RECORDS / f"{name}.json", read_records(name) | rows)
    presets.publish(name, data, rows, work)
    tables.write_all()


if __name__ == "__main__":
    main()
