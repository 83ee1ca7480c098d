"""The lowest modes of an L-shaped drum, from assembly on the workers to a picture.

python examples/vibration.py [FILE.png]
"""

import sys

import numpy as np
from matplotlib.figure import Figure

import hama_ops as hama

CELLS = 120  # along each side of the square from -1 to 1, which loses a quarter
NODES, HALF, AREA = CELLS + 1, CELLS // 2, (2 / CELLS) ** 2
# A bilinear element, with its corners in turn round the cell.
STIFFNESS = np.array([np.roll([4, -1, -2, -1], turn) for turn in range(4)]) / 6
MASS = np.array([np.roll([4, 2, 1, 2], turn) for turn in range(4)]) * AREA / 36


def assembled(ws, element):
    def strip(rows):
        """Runs on a worker, and gives the entries of these rows of cells."""
        row, column = np.meshgrid(rows, np.arange(CELLS))
        first = (row * NODES + column)[(row < HALF) | (column < HALF)]
        corners = first[:, None] + [0, 1, NODES + 1, NODES]
        return corners[:, :, None], corners[:, None, :], element

    return ws.assemble(strip, np.array_split(np.arange(CELLS), 8), shape=(NODES**2, NODES**2))


def main(picture="vibration.png"):
    row, column = np.indices((NODES, NODES))
    rim = (row % CELLS == 0) | (column % CELLS == 0) | ((row >= HALF) & (column >= HALF))
    with hama.connect() as ws:
        K, M = assembled(ws, STIFFNESS), assembled(ws, MASS)
        modes = hama.eigen(K, k=6, which="smallest", mass=M, fixed=rim.ravel())
        shapes = modes.vectors.to_numpy().T.reshape(-1, NODES, NODES)

    figure = Figure(figsize=(9, 6.4), layout="constrained")
    for axes, value, shape in zip(figure.subplots(2, 3).flat, modes.values, shapes, strict=True):
        peak, drum = abs(shape).max(), np.ma.masked_where((row > HALF) & (column > HALF), shape)
        axes.contourf(drum, np.linspace(-peak, peak, 22), cmap="coolwarm", corner_mask=False)
        axes.set(title=f"λ = {value:.2f}", aspect="equal")
        axes.axis("off")
    figure.savefig(picture)
    print("values:", *modes.values.round(3))


if __name__ == "__main__":
    main(*sys.argv[1:])
