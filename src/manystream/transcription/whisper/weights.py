"""Whisper's weights, read from the files that Transformers writes, and packed for a device.

A key has no bias. A value's bias passes through attention unchanged, so it is folded into that of the output
projection. The scale of the attention scores is folded into the queries' weights.
"""

from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from safetensors import safe_open

from manystream.kernels import LANES, Array, padded
from manystream.kernels.devices import Device

PackedMatrix: TypeAlias = Any  # as `Device.pack` returns it


class LayerNorm(NamedTuple):
    gain: Array
    shift: Array


class Linear(NamedTuple):
    matrix: PackedMatrix
    bias: Array


class Attention(NamedTuple):
    """An attention block whose keys and values are made of a window's frames."""

    norm: LayerNorm
    query: Linear
    key: PackedMatrix
    value: PackedMatrix
    output: Linear


class TokenAttention(NamedTuple):
    """The decoder's self-attention block. One product gives a token's key and value, side by side."""

    norm: LayerNorm
    query: Linear
    key_and_value: PackedMatrix
    output: Linear


class FeedForward(NamedTuple):
    norm: LayerNorm
    widen: Linear
    output: Linear


class EncoderLayer(NamedTuple):
    self_attention: Attention
    feed_forward: FeedForward


class DecoderLayer(NamedTuple):
    self_attention: TokenAttention
    cross_attention: Attention
    feed_forward: FeedForward


class Shape(NamedTuple):
    """The sizes of a Whisper model, which its encoder and decoder share."""

    width: int
    heads: int
    inner_width: int  # of a feed-forward block
    bands: int  # of the spectrogram
    frames: int  # of the encoder's output
    max_tokens: int  # that the decoder can read
    vocabulary_size: int

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Shape":
        """Return the shape in a config.json. Raise `ValueError` if our kernels cannot run such a model."""
        shape = cls(
            width=int(config["d_model"]),
            heads=int(config["encoder_attention_heads"]),
            inner_width=int(config["encoder_ffn_dim"]),
            bands=int(config["num_mel_bins"]),
            frames=int(config["max_source_positions"]),
            max_tokens=int(config["max_target_positions"]),
            vocabulary_size=int(config["vocab_size"]),
        )
        is_supported = (
            config["decoder_attention_heads"] == shape.heads
            and config["decoder_ffn_dim"] == shape.inner_width
            and config["activation_function"] == "gelu"
            and shape.width % (shape.heads * LANES) == 0
            and shape.inner_width % LANES == 0
            and shape.bands % LANES == 0
        )
        if not is_supported:
            raise ValueError("its layers are not shaped as Whisper's are")
        return shape


class _Loader:
    """Reads layers from open safetensors files. Kernels trust the sizes, so each array's shape is checked."""

    def __init__(self, files: list[Any], shape: Shape, device: Device) -> None:
        self._shape = shape
        self._device = device
        self._locations: dict[str, tuple[Any, str]] = {}  # the file and the name in it, by the name without "model."
        for file in files:
            stored_names = file.keys()
            self._locations |= {name.removeprefix("model."): (file, name) for name in stored_names}
        if not self._locations:
            raise ValueError("it has no model.safetensors")

    def array(self, name: str, *sizes: int) -> np.ndarray:
        """Return a float32 array in main memory."""
        file, stored_name = self._locations[name]
        array = file.get_tensor(stored_name).astype(np.float32, copy=False)
        if array.shape != sizes:
            raise ValueError(f"{name} has the shape {array.shape}, where config.json implies {sizes}")
        return array

    def pack(self, matrix: np.ndarray) -> PackedMatrix:
        """Pack a matrix of [outputs, inputs]."""
        return self._device.pack(self._device.put_or_pin(matrix), transpose=True)

    def _linear(self, matrix: np.ndarray, bias: np.ndarray) -> Linear:
        return Linear(self.pack(matrix), self._device.array(bias))

    def _dense(self, name: str, outputs: int, inputs: int) -> Linear:
        return self._linear(self.array(f"{name}.weight", outputs, inputs), self.array(f"{name}.bias", outputs))

    def convolution(self, name: str, inputs: int) -> Linear:
        """Return a convolution as a matrix that multiplies three neighbouring frames, side by side."""
        width = self._shape.width
        matrix = self.array(f"{name}.weight", width, inputs, 3).transpose(0, 2, 1).reshape(width, -1)
        return self._linear(matrix, self.array(f"{name}.bias", width))

    def norm(self, name: str) -> LayerNorm:
        gain = self.array(f"{name}.weight", self._shape.width)
        shift = self.array(f"{name}.bias", self._shape.width)
        return LayerNorm(self._device.array(gain), self._device.array(shift))

    def _projection(self, name: str) -> np.ndarray:
        return self.array(f"{name}_proj.weight", self._shape.width, self._shape.width)

    def _projection_bias(self, name: str) -> np.ndarray:
        return self.array(f"{name}_proj.bias", self._shape.width)

    def _query(self, block: str) -> Linear:
        scale = (self._shape.width / self._shape.heads) ** -0.5
        return self._linear(self._projection(f"{block}.q") * scale, self._projection_bias(f"{block}.q") * scale)

    def _output(self, block: str) -> Linear:
        matrix = self._projection(f"{block}.out")
        bias = self._projection_bias(f"{block}.out") + matrix @ self._projection_bias(f"{block}.v")
        return self._linear(matrix, bias)

    def _attention(self, block: str) -> Attention:
        key = self.pack(self._projection(f"{block}.k"))
        value = self.pack(self._projection(f"{block}.v"))
        return Attention(self.norm(f"{block}_layer_norm"), self._query(block), key, value, self._output(block))

    def _token_attention(self, block: str) -> TokenAttention:
        key_and_value = self.pack(np.vstack([self._projection(f"{block}.k"), self._projection(f"{block}.v")]))
        return TokenAttention(self.norm(f"{block}_layer_norm"), self._query(block), key_and_value, self._output(block))

    def _feed_forward(self, layer: str) -> FeedForward:
        widen = self._dense(f"{layer}.fc1", self._shape.inner_width, self._shape.width)
        output = self._dense(f"{layer}.fc2", self._shape.width, self._shape.inner_width)
        return FeedForward(self.norm(f"{layer}.final_layer_norm"), widen, output)

    def encoder_layer(self, index: int) -> EncoderLayer:
        layer = f"encoder.layers.{index}"
        return EncoderLayer(self._attention(f"{layer}.self_attn"), self._feed_forward(layer))

    def decoder_layer(self, index: int) -> DecoderLayer:
        layer = f"decoder.layers.{index}"
        self_attention = self._token_attention(f"{layer}.self_attn")
        return DecoderLayer(self_attention, self._attention(f"{layer}.encoder_attn"), self._feed_forward(layer))


class WhisperWeights:
    """All of a model's weights. The decoder's two embeddings stay in main memory, and the rest is on the device."""

    def __init__(self, folder: Path, config: dict[str, Any], device: Device) -> None:
        import_module("ml_dtypes")  # with it, NumPy takes bfloat16
        self.shape = Shape.from_config(config)
        self.device = device
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "np")) for path in sorted(folder.glob("model*.safetensors"))]
            loader = _Loader(files, self.shape, device)
            self._load_encoder(loader, config["encoder_layers"])
            self._load_decoder(loader, config["decoder_layers"])

    def _load_encoder(self, loader: _Loader, layer_count: int) -> None:
        shape = self.shape
        self.first_convolution = loader.convolution("encoder.conv1", shape.bands)
        self.second_convolution = loader.convolution("encoder.conv2", shape.width)
        frame_embedding = loader.array("encoder.embed_positions.weight", shape.frames, shape.width)
        self.frame_embedding = self.device.array(frame_embedding)
        self.encoder_layers = [loader.encoder_layer(index) for index in range(layer_count)]
        self.encoder_norm = loader.norm("encoder.layer_norm")

    def _load_decoder(self, loader: _Loader, layer_count: int) -> None:
        shape = self.shape
        self.token_embedding = loader.array("decoder.embed_tokens.weight", shape.vocabulary_size, shape.width)
        self.position_embedding = loader.array("decoder.embed_positions.weight", shape.max_tokens, shape.width)
        self.decoder_layers = [loader.decoder_layer(index) for index in range(layer_count)]
        self.decoder_norm = loader.norm("decoder.layer_norm")
        padding_rows = padded(shape.vocabulary_size) - shape.vocabulary_size
        self.output_projection = loader.pack(np.pad(self.token_embedding, ((0, padding_rows), (0, 0))))
