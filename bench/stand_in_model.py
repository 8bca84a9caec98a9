"""A warm unit that only takes time: stand_in_model.py SECONDS_TO_LOAD SECONDS_AN_ITEM [OUTPUT]."""

import sys
import time
from pathlib import Path

from warm import serve


def handle(folder: Path, item: str) -> None:
    time.sleep(float(sys.argv[2]))
    for output in sys.argv[3:]:
        (folder / output / Path(item).name).write_text(item)


if __name__ == "__main__":
    time.sleep(float(sys.argv[1]))
    serve(handle)
