"""Parameters that were saved without names, told apart by their shapes and their order."""

from collections import deque
from collections.abc import Callable

from torch import nn

from rollcast_client.types import Array
from rollcast_exporters.nn import tf_layers
from rollcast_exporters.nn.layers import Activation, Constant
from rollcast_exporters.nn.tf_layers import Lstm, Pair
from rollcast_exporters.nn.weights import Weights


class ParameterList:
    """A queue of tensors. Each method takes one kind of layer off the front, if it comes next.

    What is still in the queue at the end was not read.
    """

    def __init__(self, weights: Weights) -> None:
        self._weights, self._names = weights, deque(weights)
        first = self.shapes[0]
        self.is_convolutional = len(first) == 4
        self.inputs = first[-2]
        """The image's channels, or the vector's width."""

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shapes of the tensors that are left."""
        return [self._weights.shape(name) for name in self._names]

    def image_body(self) -> nn.Sequential:
        """The convolutions and the dense layer after them; nothing for a network over vectors."""
        kernels = []
        while self._next_ranks(1) == [4]:
            kernels.append(self._pair())
        if not kernels:
            return nn.Sequential(nn.Flatten())
        return nn.Sequential(
            tf_layers.dqn_convolutions(kernels), tf_layers.mlp([self._pair()], nn.ReLU)
        )

    def hidden(self, until: Callable[[int], bool]) -> list[Pair]:
        """Dense layers up to the first whose width satisfies `until`."""
        layers = []
        while self.next_width() and not until(self.next_width()):
            layers.append(self._pair())
        return layers

    def tower(self, depth: int, activation: Activation) -> nn.Sequential:
        """`depth` dense layers, each with its layer norm if they have them, and the activation."""
        layers, norms = [], []
        for _ in range(depth):
            layers.append(self._pair())
            if self._next_ranks(2) == [1, 1]:
                norms.append(self._pair())
        return tf_layers.mlp(layers, activation, norms)

    def dense(self) -> nn.Linear:
        """The dense layer that comes next."""
        return tf_layers.dense(*self._pair())

    def lstm(self) -> Lstm | None:
        """The LSTM that comes next, if one does."""
        size = self._lstm_arrays()
        return Lstm(self._take(size)) if size else None

    def log_std(self) -> Constant | None:
        """The fixed log standard deviation that comes next, if one does."""
        is_one_row = self._next_ranks(1) == [2] and self.shapes[0][0] == 1
        return Constant(*self._take(1)) if is_one_row and not self.next_width() else None

    def skip(self, shapes: list[tuple[int, ...]]) -> bool:
        """Ignore the next tensors if they have these shapes. Returns whether they did."""
        if found := self.shapes[: len(shapes)] == shapes:
            self._take(len(shapes))
        return found

    def skip_layers(self) -> None:
        """Ignore the convolutions, dense layers and layer norms that come next."""
        while self.next_width() or self._next_ranks(2) in ([4, 4], [4, 1], [1, 1]):
            self._pair()

    def next_width(self) -> int:
        """The width of the dense layer that comes next; 0 if something else does."""
        if self._next_ranks(2) != [2, 1] or self._lstm_arrays():
            return 0
        (_, width), bias = self.shapes[:2]
        return width if bias == (width,) else 0

    def _lstm_arrays(self) -> int:
        for ranks, recurrent in (([2, 2, 1], 1), ([2, 1, 1, 2, 1, 1, 1, 1, 1], 3)):
            if self._next_ranks(len(ranks)) == ranks:
                hidden, gates = self.shapes[recurrent]
                if gates == 4 * hidden == self.shapes[0][1]:
                    return len(ranks)
        return 0

    def _next_ranks(self, count: int) -> list[int]:
        return [len(shape) for shape in self.shapes[:count]]

    def _pair(self) -> Pair:
        first, second = self._take(2)
        return first, second

    def _take(self, count: int) -> list[Array]:
        return [self._weights[self._names.popleft()] for _ in range(count)]
