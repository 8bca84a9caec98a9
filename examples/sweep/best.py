"""Copies the trial with the highest accuracy to `best`."""

import json
import shutil
from pathlib import Path


def accuracy(trial: Path) -> float:
    return float(json.loads((trial / "score.json").read_text())["accuracy"])


if __name__ == "__main__":
    shutil.copytree(max(sorted(Path("trials").iterdir()), key=accuracy), "best")
