"""Prints the seconds that Ray takes for pinned units: ray_moves.py UNITS SOURCES HOST:PORT.

A file is an object in Ray's store. A folder is one object too, as a tar archive.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ray
from moves_units import Unit, read_units, warm_ups


def attempt(script: str, inputs: list[str], folders: set[str], outputs: list[str], *contents: bytes) -> object:
    """Runs a unit in a folder of its own, and returns its outputs as Ray expects for their number."""
    # The folder is removed with the lab, outside the time.
    here = Path(tempfile.mkdtemp())
    for name, content in zip(inputs, contents, strict=True):
        if name in folders:
            subprocess.run(["tar", "-x"], input=content, cwd=here, check=True)
        else:
            (here / name).write_bytes(content)
    subprocess.run(["sh", "-c", script], cwd=here, check=True)
    made = [(here / name).read_bytes() for name in outputs]
    return made[0] if len(made) == 1 else made


def read_source(path: Path) -> bytes:
    if path.is_dir():
        return subprocess.check_output(["tar", "-c", path.name], cwd=path.parent)
    return path.read_bytes()


def run(remote: ray.remote_function.RemoteFunction, units: list[Unit], sources: Path) -> None:
    objects: dict[str, ray.ObjectRef] = {}
    readers: list[ray.ObjectRef] = []
    for unit in units:
        if unit.gpus and len(readers) > 1:
            # Ray fetches for all waiting tasks at once, so the GPU is best fed when only one task waits for it.
            ray.wait(readers, num_returns=len(readers) - 1, fetch_local=False)
        for name in unit.inputs:
            if name not in objects:
                objects[name] = ray.put(read_source(sources / name))
        folders = {name for name in unit.inputs if (sources / name).is_dir()}
        task = remote.options(
            resources={unit.machine: 0.001}, num_gpus=unit.gpus, num_returns=max(len(unit.outputs), 1)
        )
        made = task.remote(unit.run, unit.inputs, folders, unit.outputs, *(objects[name] for name in unit.inputs))
        if unit.outputs:
            objects.update(zip(unit.outputs, made if len(unit.outputs) > 1 else [made], strict=True))
        else:
            readers.append(made)
    # Every output has a reader, so this waits for every unit and brings no output here.
    ray.get(readers)


def main(units: list[Unit], sources: Path, address: str) -> None:
    ray.init(address=address, _node_ip_address=address.split(":")[0], log_to_driver=False)
    # By default Ray starts a new process for each task that has a GPU.
    remote = ray.remote(max_calls=0)(attempt)
    run(remote, warm_ups(units), sources)
    start = time.perf_counter()
    run(remote, units, sources)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(read_units(Path(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
