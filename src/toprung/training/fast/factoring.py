"""A convolution along one axis, as matrices: y = gather @ ((taps @ kernel) * (spread @ x)).

The rows of `spread` count the multiplications, so a form with fewer rows does the same sum with less work.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# Lavin and Gray's (2016) points for F(4, 3); wider tiles lose too much precision in fp32.
_POINTS = (0.0, 1.0, -1.0, 2.0, -2.0)


@dataclass(frozen=True)
class Axis:
    """A convolution along the rows or the columns of its input."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    @property
    def outputs(self) -> int:
        return (self.size + 2 * self.padding - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    def products(self) -> list[tuple[int, int, int]]:
        """Each (output, tap, input) of the direct sum, where the tap lies on the image and not on padding."""
        return [
            (output, tap, place)
            for output in range(self.outputs)
            for tap in range(self.kernel)
            if 0 <= (place := output * self.stride + tap * self.dilation - self.padding) < self.size
        ]

    def live_taps(self) -> slice:
        """From the first to the last tap that ever lies on the image."""
        taps = [tap for _, tap, _ in self.products()] or [0]
        return slice(min(taps), max(taps) + 1)

    def selection(self) -> Matrix:
        """(outputs, live taps, inputs): 1 where the output takes that tap times that input."""
        selection = np.zeros((self.outputs, self.kernel, self.size))
        selection[tuple(np.array(self.products()).T)] = 1
        return selection[:, self.live_taps()]


@dataclass(frozen=True)
class Factors:
    """The three matrices. Where the outputs come in tiles, one row of `taps` serves every tile."""

    spread: Matrix  # (products, tiles) x inputs
    taps: Matrix  # products x live taps
    gather: Matrix  # outputs x (products, tiles)


def fewest_products(axis: Axis) -> Factors:
    """The form of this convolution that needs the fewest multiplications."""
    forms = [_direct(axis)]
    if (axis.kernel, axis.stride, axis.dilation) == (3, 1, 1):
        forms.append(_winograd(axis))
        if (axis.size, axis.padding) == (2, 1):
            forms.append(_karatsuba())
    best = min(forms, key=lambda form: len(form.spread))
    return Factors(best.spread, best.taps[:, axis.live_taps()], best.gather)


def _direct(axis: Axis) -> Factors:
    outputs, taps, places = np.array(axis.products(), dtype=int).reshape(-1, 3).T
    return Factors(np.eye(axis.size)[places], np.eye(axis.kernel)[taps], np.eye(axis.outputs)[:, outputs])


def _karatsuba() -> Factors:
    """Two outputs of two inputs in three products."""
    return Factors(
        spread=np.array([[1.0, 1], [0, 1], [1, 0]]),
        taps=np.array([[0.0, 1, 0], [0, -1, 1], [1, -1, 0]]),
        gather=np.array([[1.0, 1, 0], [1, 0, 1]]),
    )


def _winograd(axis: Axis) -> Factors:
    """Tiles of four outputs in six products: polynomial multiplication by interpolation, transposed."""

    def evaluate(terms: int) -> Matrix:
        return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])

    interpolate = np.linalg.inv(evaluate(6)).T
    tiles = -(-axis.outputs // 4)
    padded = np.eye(4 * tiles + 2, axis.size, -axis.padding)
    spread = np.stack([interpolate @ padded[4 * tile : 4 * tile + 6] for tile in range(tiles)], axis=1)
    gather = np.einsum("op,st->sopt", evaluate(4).T, np.eye(tiles)).reshape(4 * tiles, 6 * tiles)
    return Factors(spread.reshape(6 * tiles, axis.size), evaluate(3), gather[: axis.outputs])
