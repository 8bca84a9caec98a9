"""Prints the seconds that TaskVine takes for pinned units: taskvine_moves.py UNITS SOURCES HOST:PORT."""

import sys
import time
from pathlib import Path

import ndcctools.taskvine as vine
from moves_units import Unit, read_units, warm_ups


def run(manager: vine.Manager, units: list[Unit], sources: Path) -> None:
    files: dict[str, vine.File] = {}
    for unit in units:
        task = vine.Task(unit.run)
        task.set_tag(unit.id)
        task.add_feature(unit.machine)
        task.set_cores(1)
        task.set_gpus(unit.gpus)
        for name in unit.inputs:
            if name not in files:
                # Workers pass on only the files that they cache.
                files[name] = manager.declare_file(str(sources / name), cache="workflow")
            task.add_input(files[name], name)
        for name in unit.outputs:
            files[name] = manager.declare_temp()
            task.add_output(files[name], name)
        manager.submit(task)
    while not manager.empty():
        task = manager.wait(5)
        if task and not task.successful():
            sys.exit(f"{task.tag} failed ({task.result}, exit code {task.exit_code}): {task.std_output}")


def main(units: list[Unit], sources: Path, address: str) -> None:
    # A manager without a name sends no updates to a catalog.
    manager = vine.Manager(port=int(address.split(":")[1]), name=None)
    manager.enable_peer_transfers()
    # A worker then receives its next task's inputs while it runs the one before.
    manager.tune("resource-submit-multiplier", 2)
    # A worker that asks a peer for a file which is still arriving there fails, and by default waits 15 s to try again.
    manager.tune("transient-error-interval", 1)
    inputs = [name for unit in units for name in unit.inputs]
    if len(set(inputs)) < len(inputs):
        # A file with many readers then spreads as a tree. By default they all share the link of its first holder.
        manager.tune("worker-source-max-transfers", 1)
    run(manager, warm_ups(units), sources)
    start = time.perf_counter()
    run(manager, units, sources)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(read_units(Path(sys.argv[1])), Path(sys.argv[2]), sys.argv[3])
