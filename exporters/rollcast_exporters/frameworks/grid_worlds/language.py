"""Reading a mission or a dialogue with a GRU."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import rnn

from rollcast.errors import InvalidInputError
from rollcast.policy.transforms import Tokenize
from rollcast_exporters.context import ExportContext
from rollcast_exporters.formats.errors import parsing
from rollcast_exporters.formats.text_file import read_json_config
from rollcast_exporters.nn.layers import constant, tensor
from rollcast_exporters.nn.weights import Weights
from rollcast_exporters.onnx.node import onnx_node


class TextEncoder(nn.Module):
    """A GRU over word ids. Each row is read to its own last word, however long the others are."""

    def __init__(self, weights: Weights, name: str) -> None:
        super().__init__()
        self.embedding = constant(weights["word_embedding.weight"])
        ends = ["_l0", "_l0_reverse"] if f"{name}.weight_ih_l0_reverse" in weights else ["_l0"]
        self.size = weights[f"{name}.weight_hh_l0"].shape[1]
        gru = nn.GRU(
            self.embedding.shape[1], self.size, batch_first=True, bidirectional=len(ends) == 2
        )
        gru.load_state_dict({key: tensor(weights[f"{name}.{key}"]) for key in gru.state_dict()})
        self._in_torch = (gru,)  # In a tuple, to keep it out of the exported parameters.

        def for_onnx(leaf: str) -> np.ndarray:
            gates = (np.split(weights[f"{name}.{leaf}{end}"], 3) for end in ends)
            return np.stack([np.concatenate([update, reset, new]) for reset, update, new in gates])

        self.from_input = constant(for_onnx("weight_ih"))
        self.from_hidden = constant(for_onnx("weight_hh"))
        self.biases = constant(np.hstack([for_onnx("bias_ih"), for_onnx("bias_hh")]))

    def forward(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """The output at each word, and the final state; both with the directions side by side."""
        words = nn.functional.embedding(tokens.clamp(max=len(self.embedding) - 1), self.embedding)
        lengths = (tokens != 0).sum(1).clamp(min=1)
        if not torch.compiler.is_compiling():
            packed = rnn.pack_padded_sequence(
                words, lengths, batch_first=True, enforce_sorted=False
            )
            outputs, final = self._in_torch[0](packed)
            outputs, _ = rnn.pad_packed_sequence(
                outputs, batch_first=True, total_length=words.shape[1]
            )
            return outputs, final.transpose(0, 1).flatten(1)
        # Torch's exporter would unroll the loop for one length. ONNX's own GRU takes any.
        (batch, length), directions = tokens.shape, len(self.biases)
        outputs, final = onnx_node(
            "GRU",
            [words.transpose(0, 1), self.from_input, self.from_hidden, self.biases, lengths.int()],
            {
                "hidden_size": self.size,
                "direction": "bidirectional" if directions == 2 else "forward",
                "linear_before_reset": 1,
            },
            dtypes=[torch.float32] * 2,
            shapes=[(length, directions, batch, self.size), (directions, batch, self.size)],
        )
        return outputs.permute(2, 0, 1, 3).flatten(2), final.transpose(0, 1).flatten(1)


def tokenizer(context: ExportContext) -> Tokenize:
    """The step from text to word ids, with the vocabulary in or beside the checkpoint."""
    words = _vocabulary(context)
    ordered = sorted(words, key=words.__getitem__)
    if [words[word] for word in ordered] != list(range(1, len(words) + 1)):
        raise InvalidInputError(f"The vocabulary of {context.checkpoint} does not count from 1.")
    choices: tuple[Literal["refuse", "untrained"], ...] = ("refuse", "untrained")
    unknown = context.setting("unknown_words", choices[0], choices=choices)
    return Tokenize(vocabulary=tuple(ordered), unknown=unknown)


def read_json_mapping(path: Path, context: ExportContext) -> dict[str, Any]:
    """The mapping in a JSON side file."""
    with parsing(str(path), "JSON file"):
        return dict(read_json_config(context.read(path)))


def _vocabulary(context: ExportContext) -> Mapping[str, int]:
    checkpoint = context.checkpoint
    status = checkpoint.content
    if not isinstance(status, dict):
        if (path := checkpoint.path.with_name("vocab.json")).is_file():
            return read_json_mapping(path, context)
        if (path := checkpoint.path.with_name("status.pt")).is_file():
            status = context.read_data(path)
    if isinstance(status, dict) and "vocab" in status:
        return dict(status["vocab"])
    raise InvalidInputError(
        f"{checkpoint} reads text, but its vocabulary is missing. "
        "Put vocab.json or status.pt beside it."
    )
