"""The loop of a warm unit."""

import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path


def serve(handle: Callable[[Path, str], None]) -> None:
    """Calls `handle` with the folder and each item of one task after another."""
    with os.fdopen(3, "w", buffering=1) as answers:
        for line in sys.stdin:
            task = json.loads(line)
            answer = {"task": task["task"], "ok": True}
            try:
                for item in task["items"]:
                    handle(Path(task["folder"]), item)
            except Exception as error:  # noqa: BLE001 - any fault fails only this task
                traceback.print_exc()
                answer.update(ok=False, reason=str(error))
            print(json.dumps(answer), file=answers)
