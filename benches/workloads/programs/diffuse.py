"""Diffusion on a grid. Importing numpy runs most of the code."""

import numpy


def step(grid: numpy.ndarray) -> numpy.ndarray:
    around = (numpy.roll(grid, by, axis) for by in (-1, 1) for axis in (0, 1))
    return 0.6 * grid + 0.1 * sum(around)


grid = numpy.random.default_rng(1).random((200, 200))
for _ in range(50):
    grid = step(grid)
print(f"{grid.std():.6f}")
