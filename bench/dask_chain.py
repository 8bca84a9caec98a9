"""Prints the seconds that Dask takes for a chain of no-op commands: dask_chain.py STEPS PROGRAM."""

import subprocess
import sys
import time

from distributed import Client, LocalCluster


def step(program: str, _before: int) -> int:
    return subprocess.run([program], check=True).returncode


def main(steps: int, program: str) -> None:
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        client.gather([client.submit(step, program, n) for n in range(10)])
        graph: dict[str, object] = {"step-0": 0}
        graph |= {f"step-{n + 1}": (step, program, f"step-{n}") for n in range(steps)}
        start = time.perf_counter()
        client.get(graph, f"step-{steps}")
        print(time.perf_counter() - start)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
