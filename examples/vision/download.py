"""Copies a model's weights from Hugging Face: download.py REPOSITORY FILE."""

import shutil
import sys

from huggingface_hub import hf_hub_download


def main(repository: str, file: str) -> None:
    shutil.copyfile(hf_hub_download(repository, file), file)


if __name__ == "__main__":
    main(*sys.argv[1:])
