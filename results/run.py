"""Trains one data set's presets over its seeds, and keeps the best on validation: python -m results.run mex"""

import argparse
import json

from results import datasets, presets, suite
from results.records import ZOO


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=datasets.NAMES)
    name = parser.parse_args().name
    seeds, best = json.loads((ZOO / name / "recipe.json").read_text())["seeds"], {}
    for row in suite.ROWS[name]:  # the same runs as in the manual's results
        seed = max(seeds, key=lambda seed: presets.merit(suite.measured(name, row, seed)["valid"]))
        best[row] = seed, suite.trained(name, row, seed)
    presets.publish(name, suite.load(name), best)
    suite.write_records()


if __name__ == "__main__":
    main()
