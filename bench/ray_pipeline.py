"""Prints the seconds that Ray Data takes for the pipeline, at its best count of blocks: ray_pipeline.py ITEMS HOST."""

import sys
import time
from typing import Any

import ray

Row = dict[str, Any]
BLOCK_COUNTS = (16, 40, 100)


def decode(row: Row) -> Row:
    time.sleep(0.1)
    return row


class Model:
    def __init__(self) -> None:
        time.sleep(3)

    def __call__(self, row: Row) -> Row:
        time.sleep(0.025)
        return row


def write(row: Row) -> Row:
    time.sleep(0.05)
    return row


def run(items: int, blocks: int) -> float:
    start = time.perf_counter()
    decoded = ray.data.range(items, override_num_blocks=blocks).map(decode)
    labelled = decoded.map(Model, num_gpus=1, num_cpus=0, compute=ray.data.ActorPoolStrategy(size=2))
    assert len(labelled.map(write).take_all()) == items
    return time.perf_counter() - start


def main(items: int, address: str) -> None:
    ray.init(num_cpus=8, num_gpus=2, include_dashboard=False, _node_ip_address=address, log_to_driver=False)
    # This starts its Python processes, which is not counted.
    ray.data.range(64, override_num_blocks=16).map(decode).take_all()
    print(min(run(items, blocks) for blocks in BLOCK_COUNTS))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
