"""Prints a line for each image: its path, label, confidence and the device used.

Usage: label.py WEIGHTS IMAGE...
"""

import os
import sys

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data import ImageNetInfo, create_transform, resolve_data_config

MODEL = "resnet18.a1_in1k"


def main(weights: str, *images: str) -> None:
    torch.set_num_threads(int(os.environ.get("FANWAVE_CPUS", "1")))
    # fanwave shows a unit only the GPU that it has booked.
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(MODEL)
    model.load_state_dict(load_file(weights))
    prepare = create_transform(**resolve_data_config(model=model))
    batch = torch.stack([prepare(Image.open(path).convert("RGB")) for path in images])
    with torch.inference_mode():
        best = model.eval().to(device)(batch.to(device)).softmax(dim=1).max(dim=1)
    names = ImageNetInfo()
    for path, index, confidence in zip(images, best.indices.tolist(), best.values.tolist(), strict=True):
        print(path, names.index_to_description(index), f"{confidence:.3f}", device, sep="\t")


if __name__ == "__main__":
    main(*sys.argv[1:])
