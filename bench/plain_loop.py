"""Beside the vision example's files: `pictures COUNT` makes pictures in `small`, and `label` labels them in a loop."""

import random
import sys
from pathlib import Path

from PIL import Image


def make_pictures(count: int) -> None:
    Path("small").mkdir()
    for number in range(count):
        pixels = random.Random(number).randbytes(28 * 28 * 3)
        Image.frombytes("RGB", (28, 28), pixels).resize((224, 224)).save(f"small/{number:05}.jpg")


def label_all() -> None:
    from label import Labeller

    labeller = Labeller("model.safetensors")
    Path("scores").mkdir(exist_ok=True)
    for picture in sorted(Path("small").iterdir()):
        labeller.label(Path(), str(picture))


if __name__ == "__main__":
    if sys.argv[1] == "pictures":
        make_pictures(int(sys.argv[2]))
    else:
        label_all()
