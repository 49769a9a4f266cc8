"""Default training against one network of aeon's InceptionTime: python -m benchmarks.inception_time"""

import argparse
import os
import subprocess
import time

import keras_mmfusion as mmf
from results import suite
from results.records import ROOT

USUAL_EPOCHS = 1500
# It runs in aeon's environment, and prints the seconds of the first epoch, those of the rest, and the test accuracy.
_PEER = """
import sys, time, keras, numpy as np
from aeon.classification.deep_learning import IndividualInceptionClassifier
from aeon.networks import base
from suite_peers import stacked
base._check_python_version = lambda version: True  # aeon 1.7 predates TensorFlow's builds for Python 3.14
train, test = (dict(np.load(f"{sys.argv[1]}/{split}.npz")) for split in ("train", "test"))
ends = [time.perf_counter()]
clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: ends.append(time.perf_counter()))
halving = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=50, min_lr=1e-4)  # aeon's default
network = IndividualInceptionClassifier(n_epochs=int(sys.argv[2]), random_state=0, callbacks=[halving, clock])
network.fit(stacked(train, train), train["label"].ravel())
print(ends[1] - ends[0], ends[-1] - ends[1], network.score(stacked(test, train), test["label"].ravel()))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", default=["racket_sports", "natops", "handwriting"])
    parser.add_argument("--model", default="gramformer")
    parser.add_argument("--epochs", type=int, default=USUAL_EPOCHS, help="with fewer, the peer's time is scaled up")
    arguments = parser.parse_args()
    python = suite.peer_python()
    subprocess.run([python, "-m", "pip", "install", "--quiet", "tensorflow-cpu"], check=True)
    for name in arguments.sets:
        command = [python, "-c", _PEER, suite.folder_of(name).resolve(), str(arguments.epochs)]
        where = {"cwd": ROOT / "results", "env": os.environ | {"KERAS_BACKEND": "tensorflow"}}
        printed = subprocess.run(command, **where, check=True, stdout=subprocess.PIPE, text=True).stdout
        first, rest, accuracy = map(float, printed.split()[-3:])
        theirs, data = first + rest * (USUAL_EPOCHS - 1) / (arguments.epochs - 1), suite.load(name)
        start = time.perf_counter()
        score = mmf.evaluate(mmf.train(arguments.model, data, verbose=0), data.test)["accuracy"]
        ours = time.perf_counter() - start
        final = f"{accuracy:.1%}" if arguments.epochs == USUAL_EPOCHS else ""
        print(f"| `{name}` | {theirs:.0f} s | {final} | **{theirs / ours:.0f}x**, {ours:.0f} s | {score:.1%} |")


if __name__ == "__main__":
    main()
