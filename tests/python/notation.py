"""The notation of docs/reference/layouts.md, read without the library."""

import math
import re

import numpy as np


def coordinates(mesh: str, device: int) -> dict[str, tuple[int, int]]:
    """Each axis's size, and the device's place on it."""
    sizes = {name: int(size) for name, size in (axis.split("=") for axis in mesh.split(","))}
    places = np.unravel_index(device, tuple(sizes.values()))
    return {name: (size, int(at)) for (name, size), at in zip(sizes.items(), places, strict=True)}


def piece(indices: list[int], size: int, place: int, longest: int) -> list[int]:
    length = math.ceil(longest / size)
    return indices[place * length : (place + 1) * length]


def held_of_factor(axes: str, extent: int, where: dict[str, tuple[int, int]]) -> list[int]:
    indices = list(range(extent))
    for name, before, part in re.findall(r"([a-zA-Z]\w*)(?:\((\d+)\)(\d+))?", axes):
        size, place = where[name]
        if part:
            size, place = int(part), place // (size // int(before) // int(part)) % int(part)
        indices, extent = piece(indices, size, place, extent), math.ceil(extent / size)
    return indices


def combine(factors: list[tuple[int, list[int]]]) -> list[int]:
    indices = [0]
    for extent, held in factors:
        indices = [major * extent + minor for major in indices for minor in held]
    return indices


def held(layout: str, shape: list[int], mesh: str, device: int) -> list[list[int]]:
    """The indices of each dimension that the device holds."""
    where, dimensions = coordinates(mesh, device), []
    for entry, size in zip(layout.split(";")[0].split(","), shape, strict=True):
        written = entry.split("*") if re.search("[*:]", entry) else [f"{entry}:{size}"]
        factors = [factor.rpartition(":") for factor in written]
        dimensions.append(
            combine([(int(n), held_of_factor(axes, int(n), where)) for axes, _, n in factors])
        )
    return dimensions
