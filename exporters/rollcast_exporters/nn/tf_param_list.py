"""Parameters that were saved without names, told apart by their shapes and their order."""

from collections import deque
from collections.abc import Callable, Iterable

from torch import nn

from rollcast_client.types import Array
from rollcast_exporters.nn import tf_layers
from rollcast_exporters.nn.layers import Activation, Constant
from rollcast_exporters.nn.tf_layers import Lstm, Pair


class ParameterList:
    """A queue of arrays. Each method takes one kind of layer off the front, if it comes next."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._arrays = deque(array for array in arrays if array.ndim)
        first = self._arrays[0]
        self.is_convolutional = first.ndim == 4
        self.inputs = first.shape[-2]
        """Channels, or numbers."""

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

    def hidden(self, until: Callable[[int], bool]) -> tuple[list[Pair], list[Pair]]:
        """Dense layers up to the first whose width satisfies `until`, and their layer norms."""
        layers, norms = [], []
        while self.next_width() and not until(self.next_width()):
            layers.append(self._pair())
            if self._next_ranks(2) == [1, 1]:
                norms.append(self._pair())
        return layers, norms

    def tower(self, until: Callable[[int], bool], activation: Activation) -> nn.Sequential:
        layers, norms = self.hidden(until)
        return tf_layers.mlp(layers, activation, norms)

    def dense(self) -> nn.Linear:
        return tf_layers.dense(*self._pair())

    def lstm(self) -> Lstm | None:
        size = self._lstm_arrays()
        return Lstm([self._arrays.popleft() for _ in range(size)]) if size else None

    def log_std(self) -> Constant | None:
        is_one_row = self._next_ranks(1) == [2] and len(self._arrays[0]) == 1
        return Constant(self._arrays.popleft()) if is_one_row and not self.next_width() else None

    def next_width(self) -> int:
        """Of the dense layer that comes next; 0 if something else does."""
        is_dense = self._next_ranks(2) == [2, 1] and not self._lstm_arrays()
        return len(self._arrays[1]) if is_dense else 0

    def _lstm_arrays(self) -> int:
        for ranks, recurrent in (([2, 2, 1], 1), ([2, 1, 1, 2, 1, 1, 1, 1, 1], 3)):
            if self._next_ranks(len(ranks)) == ranks:
                hidden, gates = self._arrays[recurrent].shape
                if gates == 4 * hidden == self._arrays[0].shape[1]:
                    return len(ranks)
        return 0

    def _next_ranks(self, count: int) -> list[int]:
        return [array.ndim for array, _ in zip(self._arrays, range(count), strict=False)]

    def _pair(self) -> Pair:
        return self._arrays.popleft(), self._arrays.popleft()
