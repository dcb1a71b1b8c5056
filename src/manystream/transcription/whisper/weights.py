"""Whisper's weights, read from the files that Transformers writes, and packed for a device.

A key has no bias. A value's bias passes through attention unchanged, so it joins that of the output projection, and
the queries' scale joins their weights.
"""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import safe_open

from manystream.kernels import LANES, Array, padded
from manystream.kernels.devices import Device


class Norm(NamedTuple):
    gain: Array
    shift: Array


class Linear(NamedTuple):
    matrix: Any  # packed
    bias: Array


class Attention(NamedTuple):
    norm: Norm
    query: Linear
    sources: list[Any]  # the keys' and the values' packed matrices; one for both in the decoder's self-attention
    output: Linear


class FeedForward(NamedTuple):
    norm: Norm
    widen: Linear
    output: Linear


class Shape(NamedTuple):
    width: int
    heads: int
    inner_width: int
    bands: int
    frames: int  # of the encoder's output
    longest: int  # tokens
    tokens: int

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape":
        names = "d_model encoder_attention_heads encoder_ffn_dim num_mel_bins max_source_positions max_target_positions"
        shape = cls(*(int(config[name]) for name in (*names.split(), "vocab_size")))
        is_alike = (config["decoder_attention_heads"], config["decoder_ffn_dim"]) == (shape.heads, shape.inner_width)
        fits_vectors = not (shape.width % (shape.heads * LANES) or shape.inner_width % LANES or shape.bands % LANES)
        if not (is_alike and fits_vectors) or config["activation_function"] != "gelu":
            raise ValueError("its layers are not shaped as Whisper's are")
        return shape


class _Reader:
    """Kernels trust the sizes, so each array's are checked."""

    def __init__(self, files: list[Any], shape: Shape, device: Device) -> None:
        self._places = {name.removeprefix("model."): (file, name) for file in files for name in file.keys()}  # noqa: SIM118
        self._shape, self._device = shape, device
        if not self._places:
            raise ValueError("it has no model.safetensors")

    def array(self, name: str, *sizes: int) -> np.ndarray:
        file, stored_name = self._places[name]
        array = file.get_tensor(stored_name).astype(np.float32, copy=False)
        if array.shape != sizes:
            raise ValueError(f"{name} has the shape {array.shape}, where config.json implies {sizes}")
        return array

    def packed(self, matrix: np.ndarray) -> Any:
        return self._device.pack(self._device.put_or_pin(matrix), transpose=True)

    def _linear(self, matrix: np.ndarray, bias: np.ndarray) -> Linear:
        return Linear(self.packed(matrix), self._device.array(bias))

    def dense(self, name: str, outputs: int, inputs: int) -> Linear:
        return self._linear(self.array(f"{name}.weight", outputs, inputs), self.array(f"{name}.bias", outputs))

    def convolution(self, name: str, inputs: int) -> Linear:
        """It multiplies three neighbouring frames, side by side."""
        width = self._shape.width
        matrix = self.array(f"{name}.weight", width, inputs, 3).transpose(0, 2, 1).reshape(width, -1)
        return self._linear(matrix, self.array(f"{name}.bias", width))

    def norm(self, name: str) -> Norm:
        arrays = (self.array(f"{name}.{part}", self._shape.width) for part in ("weight", "bias"))
        return Norm(*map(self._device.array, arrays))

    def attention(self, name: str, joins_sources: bool = False) -> Attention:
        width, scale = self._shape.width, (self._shape.width / self._shape.heads) ** -0.5
        query, key, value, output = (
            self.array(f"{name}.{own}_proj.weight", width, width) for own in ["q", "k", "v", "out"]
        )
        query_bias, value_bias, output_bias = (
            self.array(f"{name}.{own}_proj.bias", width) for own in ("q", "v", "out")
        )
        return Attention(
            self.norm(f"{name}_layer_norm"),
            self._linear(query * scale, query_bias * scale),
            list(map(self.packed, [np.vstack([key, value])] if joins_sources else [key, value])),
            self._linear(output, output_bias + output @ value_bias),
        )

    def feed_forward(self, layer: str) -> FeedForward:
        width, inner = self._shape.width, self._shape.inner_width
        products = self.dense(f"{layer}.fc1", inner, width), self.dense(f"{layer}.fc2", width, inner)
        return FeedForward(self.norm(f"{layer}.final_layer_norm"), *products)


class Weights:
    def __init__(self, folder: Path, config: dict[str, Any], device: Device) -> None:
        import_module("ml_dtypes")  # with it, NumPy takes bfloat16
        self.shape, self.device = Shape.of(config), device
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "np")) for path in sorted(folder.glob("model*.safetensors"))]
            reader = _Reader(files, self.shape, device)
            self._read_encoder(reader, config["encoder_layers"])
            self._read_decoder(reader, config["decoder_layers"])

    def _read_encoder(self, reader: _Reader, layers: int) -> None:
        shape = self.shape
        self.convolutions = [
            reader.convolution("encoder.conv1", shape.bands),
            reader.convolution("encoder.conv2", shape.width),
        ]
        self.frame_vectors = self.device.array(
            reader.array("encoder.embed_positions.weight", shape.frames, shape.width)
        )
        names = [f"encoder.layers.{layer}" for layer in range(layers)]
        self.encoder = [(reader.attention(f"{name}.self_attn"), reader.feed_forward(name)) for name in names]
        self.encoder_norm = reader.norm("encoder.layer_norm")

    def _read_decoder(self, reader: _Reader, layers: int) -> None:
        shape = self.shape
        self.token_vectors = reader.array("decoder.embed_tokens.weight", shape.tokens, shape.width)  # on the host
        self.position_vectors = reader.array("decoder.embed_positions.weight", shape.longest, shape.width)
        self.decoder = [
            (
                reader.attention(f"{name}.self_attn", joins_sources=True),
                reader.attention(f"{name}.encoder_attn"),
                reader.feed_forward(name),
            )
            for name in (f"decoder.layers.{layer}" for layer in range(layers))
        ]
        self.decoder_norm = reader.norm("decoder.layer_norm")
        self.logits = reader.packed(np.pad(self.token_vectors, ((0, padded(shape.tokens) - shape.tokens), (0, 0))))
