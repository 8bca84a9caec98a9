"""The units that the drivers of `moves` run."""

import json
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Unit:
    id: str
    machine: str
    run: str
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    needs: dict[str, bool] = field(default_factory=dict)

    @property
    def gpus(self) -> int:
        return int(self.needs.get("gpu", False))


def read_units(path: Path) -> list[Unit]:
    """Each unit comes after those that make its inputs."""
    return [Unit(**fields) for fields in json.loads(path.read_text())]


def warm_ups(units: list[Unit]) -> list[Unit]:
    """A no-op for each worker. When they have ended, the lab is ready."""
    needs = {unit.machine: unit.needs for unit in units}
    return [Unit(f"warm-up-on-{machine}", machine, "true", needs=needs[machine]) for machine in needs]
