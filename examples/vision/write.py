"""A warm unit: prints a line for each image, with its name, its label, the confidence and the device used."""

import json
from pathlib import Path

from warm import serve


def write(folder: Path, file: str) -> None:
    scores = json.loads((folder / file).read_text())
    print(Path(file).stem, scores["labels"][0], f"{scores['confidences'][0]:.3f}", scores["device"], sep="\t")


if __name__ == "__main__":
    serve(write)
