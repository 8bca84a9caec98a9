"""A warm unit: writes the middle of each image to `small`, at the size that the model takes."""

from pathlib import Path

from PIL import Image, ImageOps
from warm import serve

SIZE = (224, 224)


def decode(folder: Path, image: str) -> None:
    with Image.open(folder / image) as picture:
        ImageOps.fit(picture.convert("RGB"), SIZE).save(folder / "small" / f"{Path(image).name}.ppm")


if __name__ == "__main__":
    serve(decode)
