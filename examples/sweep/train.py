"""Trains a small network to read handwritten digits: train.py RATE HIDDEN.

The digits are scikit-learn's copy of a set by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import json
import os
import pickle
import sys
from pathlib import Path

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

EPOCHS = int(os.environ.get("EPOCHS", "60"))
CHECKPOINT = Path("ckpt/model.pickle")


def report(**numbers: float) -> None:
    with open(os.environ["FANWAVE_REPORT"], "a") as file:
        print(json.dumps(numbers), file=file)


def save(model: MLPClassifier) -> None:
    """A rename is all or nothing, so the checkpoint is whole whenever the task is stopped."""
    unfinished = Path("model.tmp")
    unfinished.write_bytes(pickle.dumps(model))
    unfinished.replace(CHECKPOINT)


def main(rate: float, hidden: int) -> None:
    pictures, digits = load_digits(return_X_y=True)
    train, test, train_digits, test_digits = train_test_split(pictures / 16, digits, random_state=0)
    model = MLPClassifier((hidden,), learning_rate_init=rate, random_state=0)
    if CHECKPOINT.exists():
        model = pickle.loads(CHECKPOINT.read_bytes())
    done = len(getattr(model, "loss_curve_", []))
    print(f"starting after epoch {done}", file=sys.stderr)
    for epoch in range(done + 1, EPOCHS + 1):
        model.partial_fit(train, train_digits, classes=range(10))
        save(model)
        report(progress=epoch / EPOCHS, loss=model.loss_)
    accuracy = model.score(test, test_digits)
    report(accuracy=accuracy)
    trial = Path(f"trials/{rate}-{hidden}")
    trial.mkdir()
    (trial / "model.pickle").write_bytes(pickle.dumps(model))
    (trial / "score.json").write_text(json.dumps({"rate": rate, "hidden": hidden, "accuracy": accuracy}))


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
