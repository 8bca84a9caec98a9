"""A warm unit: loads the model once, and writes each picture's five likeliest labels to `scores`."""

import json
import os
from pathlib import Path

import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from timm.data import ImageNetInfo, create_transform, resolve_data_config
from warm import serve


class Labeller:
    def __init__(self, weights: str) -> None:
        torch.set_num_threads(int(os.environ.get("FANWAVE_CPUS", "1")))
        # fanwave shows a unit only the GPU that it has booked.
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.model = timm.create_model("resnet18.a1_in1k")
        self.model.load_state_dict(load_file(weights))
        self.model.eval().to(self.device)
        self.prepare = create_transform(**resolve_data_config(model=self.model))
        self.names = ImageNetInfo()

    def label(self, folder: Path, picture: str) -> None:
        with Image.open(folder / picture) as pixels, torch.inference_mode():
            best = self.model(self.prepare(pixels).unsqueeze(0).to(self.device))[0].softmax(dim=0).topk(5)
        labels = [self.names.index_to_description(index) for index in best.indices.tolist()]
        scores = {"labels": labels, "confidences": best.values.tolist(), "device": self.device}
        (folder / "scores" / f"{Path(picture).stem}.json").write_text(json.dumps(scores))


if __name__ == "__main__":
    serve(Labeller("model.safetensors").label)
