"""Our Whisper against Transformers' own, with random weights."""

import numpy as np
import pytest
from devices import make_device

from manystream.kernels.devices import open_device
from manystream.transcription.whisper import timing
from manystream.transcription.whisper.features import log_mel
from manystream.transcription.whisper.network import Decoder, Encoder
from manystream.transcription.whisper.steps import prefill
from manystream.transcription.whisper.weights import WhisperWeights

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
FRAMES, TOKENS = 9, 48
SIZES = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}


@pytest.fixture(scope="module")
def peer(tmp_path_factory):
    layers = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in SIZES.items()}
    marks = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = transformers.WhisperConfig(
        d_model=32, num_mel_bins=16, max_source_positions=FRAMES, vocab_size=TOKENS, **layers, **marks
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval()
    for weights in model.parameters():
        weights.data.normal_(0, 0.25)
    model.bfloat16().save_pretrained(folder := tmp_path_factory.mktemp("whisper"))
    return model.float(), folder


def test_beams_of_several_windows_get_transformers_scores(peer, device):
    (model, folder), features = peer, np.random.default_rng(0).normal(size=(2, 2 * FRAMES, 16)).astype(np.float32)
    weights = WhisperWeights(folder, model.config.to_dict(), device)
    encoder, decoder = Encoder(weights), Decoder(weights, 3)
    for window, spectrogram in zip((0, 2), features, strict=True):
        decoder.load_window(window, encoder(spectrogram))
    _, ancestry = prefill(decoder, np.array([0, 2]), [[1, 2], [3, 4]])
    ancestry = ancestry[[0, 0, 1]]
    ancestry = np.column_stack([ancestry, decoder.free_slots(ancestry, 1500)[-3:]])  # so the cache has to grow
    hidden = decoder.read(np.array([0, 0, 2]), np.array([5, 6, 7]), ancestry)
    ids, scores = decoder.best_tokens(hidden, device.full(TOKENS, value=0), np.zeros(3, int), 5)
    with torch.no_grad():
        inputs = torch.from_numpy(features[[0, 0, 1]]).transpose(1, 2)
        logits = model(inputs, decoder_input_ids=torch.tensor([[1, 2, 5], [1, 2, 6], [3, 4, 7]])).logits
    wanted = logits[:, -1].log_softmax(1).numpy()
    np.testing.assert_array_equal(ids[:, :5], np.argsort(-wanted)[:, :5])
    np.testing.assert_allclose(scores, np.take_along_axis(wanted, ids, 1), atol=1e-4)


def test_several_threads_give_the_bits_of_one(peer):
    """With several threads the calls are recorded, which restricts what the network may copy."""
    model, folder = peer
    features = np.random.default_rng(0).normal(size=(2 * FRAMES, 16))
    results = []
    for threads in (1, 2):
        weights = WhisperWeights(folder, model.config.to_dict(), open_device("cpu", threads, "fp32"))
        decoder = Decoder(weights, 1)
        decoder.load_window(0, Encoder(weights)(features).astype(np.float16))
        hidden, _ = prefill(decoder, np.array([0]), [[1, 2, 3]])
        results.append(decoder.best_tokens(hidden, weights.device.full(TOKENS, value=0), np.zeros(1, int), 5))
    np.testing.assert_array_equal(*results)


def test_weights_that_do_not_fit_their_configuration_are_refused(peer):
    with pytest.raises(ValueError, match="has the shape"):
        WhisperWeights(peer[1], peer[0].config.to_dict() | {"vocab_size": 64}, make_device("cpu"))


@pytest.mark.parametrize(("bands", "samples"), [(80, 33_333), (128, 480_000)])
def test_features_are_transformers(bands, samples):
    audio = np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)
    extractor = transformers.WhisperFeatureExtractor(bands)
    wanted = extractor(audio, sampling_rate=16_000, return_tensors="np").input_features[0].T
    np.testing.assert_allclose(log_mel(audio, 3000, bands), wanted, atol=1e-3)


def test_tokens_are_timed_by_their_runs_of_frames():
    affinity = np.repeat(np.eye(4), [3, 5, 2, 4], axis=1) - 0.5
    assert (timing.first_frames(affinity) + np.array([0, 1, 1, 1])).tolist() == [0, 3, 8, 10]
    pieces = [b" A", b"h", b",", b" so", "北".encode()[:2], "北".encode()[2:], "京".encode(), "。".encode()]
    words = timing.timed_words(pieces, np.array([0, 2, 2.1, 2.2, 2.5, 2.6, 2.7, 2.9, 5]))
    assert words == (("Ah,", pytest.approx(1.67), 2.1), ("so", 2.2, 2.5), ("北", 2.5, 2.7), ("京。", 2.7, 2.9))
