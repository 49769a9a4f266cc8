"""What 16 windows of a new person do to that person's accuracy on `watch`: python -m benchmarks.personalising

People 1-6 train the model, and 7 and 8 validate it. Each score is on the person's other windows, of every class.
"""

import argparse
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

import keras_mmfusion as mmf
from keras_mmfusion.data import Dataset, Split

WINDOWS = 16


def accuracies(model: Any, data: Dataset, person: Split, classes: int, seed: int) -> tuple[float, ...]:
    """Before and after training on windows of only some classes, with no validation split."""
    random = np.random.default_rng([seed, classes, int(person.groups[0])])
    chosen = np.isin(person.labels, random.permutation(data.spec.num_outputs)[:classes])
    rows = random.permutation(np.flatnonzero(chosen))[:WINDOWS]
    rest = person.select(np.setdiff1d(np.arange(len(person)), rows))
    own = replace(data, train=person.select(rows, "train"), valid=person.select(rows[:0], "valid"))
    personal = mmf.train(model, own, seed=seed, verbose=0)
    return tuple(100 * np.mean(mmf.predict(each, rest).argmax(axis=1) == rest.labels) for each in (model, personal))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=["mfn", "mult:watch"], help="NAME or NAME:PRESET")
    parser.add_argument("--people", nargs="+", default=["7", "8", "9", "10"])
    parser.add_argument("--draws", type=int, default=2)
    parser.add_argument("--directory", default="runs/personalising", help="keeps the models that it starts from")
    arguments = parser.parse_args()
    data = mmf.data.load("watch")
    people = [
        split.select(rows)
        for name, split in product(arguments.people, (data.valid, data.test))
        if len(rows := np.flatnonzero(split.groups.astype(str) == name))
    ]
    for source in arguments.models:
        name, _, preset = source.partition(":")
        if preset:
            model = getattr(mmf.zoo, name)(weights=preset)
        else:
            model = mmf.train(name, data, directory=f"{arguments.directory}/{name}", verbose=0)
        for classes in (7, 3):
            draws = product(people, range(arguments.draws))
            before, after = np.transpose([accuracies(model, data, x, classes, i) for x, i in draws])
            changes = " ".join(f"{change:+.1f}" for change in after - before)
            print(f"{source}, {classes} classes: {before.mean():.1f} to {after.mean():.1f} ({changes})", flush=True)


if __name__ == "__main__":
    main()
