"""With Whisper tiny, which is fetched from the Hugging Face hub, on the demo's recording."""

import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import ROOT, assert_one_error, results, run

from manystream import InputError, rescoring
from manystream.decoding import Weights
from manystream.runtime.progress import Progress
from manystream.transcription import Transcriber, hub, text_model
from manystream.transcription.whisper.recogniser import Whisper
from manystream.transcription.whisper.tokens import Tokens

TINY = "openai/whisper-tiny"
DEMO = ROOT / "src/manystream/transcription/demo"
SENTENCES = DEMO.with_suffix(".txt").read_text().splitlines()
CUTS = 5.65, 10.8  # seconds; in the pauses after the first two sentences
NOTES = "A tuple is an immutable sequence, said the MetaClass.\nThe except clause ends here, and the suite goes on.\n"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two recordings of a sentence each, and one of silence."""
    folder, (samples, rate) = tmp_path_factory.mktemp("speech"), soundfile.read(DEMO.with_suffix(".ogg"))
    cuts = [round(seconds * rate) for seconds in CUTS]
    for name, part in zip("ab", np.split(samples, cuts), strict=False):
        soundfile.write(folder / f"{name}.flac", part, rate)
    soundfile.write(folder / "silence.wav", np.zeros(rate), rate)
    (folder / "notes.txt").write_text(NOTES)
    rescoring.write_transcripts(folder / "said.txt", dict(zip("ab", SENTENCES, strict=False)))
    return folder


def test_the_demo_has_fewer_errors_with_its_model():
    found = results("demo")
    assert found["error_rate"] < 0.7 * found["error_rate_without_model"] < 0.2
    assert found["text"].startswith("A tuple is an immutable sequence")


def test_a_batch_goes_on_past_a_damaged_file(folder, tmp_path):
    (damaged := tmp_path / "damaged.mp3").write_bytes(b"no sound" * 100)
    flags = "--asr", TINY, "--hotwords", folder / "notes.txt", "--ref", folder / "said.txt", "--format", "srt", "--json"
    done = run("transcribe", damaged, folder, *flags, "-q", "-o", f"{tmp_path}/out/")
    assert done.returncode == 1
    assert done.stderr.startswith(f"error: {damaged}: not audio")
    assert json.loads(done.stdout)["error_rate"] < 0.2
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a.srt", "b.srt", "silence.srt"]
    assert (tmp_path / "out/silence.srt").read_text() == ""
    assert (tmp_path / "out/a.srt").read_text().startswith("1\n00:00:00,")


def test_outputs_are_checked_before_any_work(folder):
    assert_one_error(run("transcribe", folder, "--asr", "absent", "-o", folder / "all.srt"), "a file for each", 2)
    assert_one_error(run("transcribe", folder / "a.flac", "--asr", "absent", "-o", folder / "b.flac"), "is not text")


def test_a_stopped_batch_goes_on_and_tuning_encodes_once(folder, tmp_path, monkeypatch):
    encoded, encode = [], Whisper.encode

    def counted(recogniser, window):
        encoded.append(window)
        if len(encoded) == 2:
            raise KeyboardInterrupt
        return encode(recogniser, window)

    monkeypatch.setattr(Whisper, "encode", counted)
    transcriber = Transcriber(text=folder / "notes.txt", asr=TINY, weights=Weights(word_bonus=0.5))
    transcriber._recogniser.batch, journal = 1, tmp_path / "progress"
    with pytest.raises(KeyboardInterrupt):
        list(transcriber.transcribe_all(folder, journal=journal))
    with journal.open("ab") as file:
        file.write(b'\n["a line that was cut sh')
    first, second, silence = transcriber.transcribe_all(folder, journal=journal)
    assert len(encoded) == 3
    assert list(transcriber.transcribe_all(folder, journal=journal)) == [first, second, silence]
    assert (len(encoded), silence.text, stat.S_IMODE(journal.stat().st_mode)) == (3, "", 0o600)
    assert [word.text for word in first.words] == first.text.split()
    assert 0 <= first.words[0].start < 0.5 < CUTS[0] - 1 < first.words[-1].end <= CUTS[0]
    tuned = transcriber.tune(folder, rescoring.read_transcripts(folder / "said.txt"))
    assert len(encoded) == 5
    assert tuned.after <= tuned.before < 0.2
    assert tuned.weights.word_bonus == 0.5


def test_a_texts_model_is_private_and_made_once(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MANYSTREAM_HOME", str(tmp_path))
    (copy := tmp_path / "copy.txt").write_bytes(b"\xef\xbb\xbf" + NOTES.replace("\n", "\r\n").encode())
    text = text_model.UserText(folder / "notes.txt", "utf-8")
    words = text.model("cpu", 1, Progress(False)).words
    (kept,) = (tmp_path / "texts").iterdir()
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (kept, kept.parent)] == [0o600, 0o700]
    assert text.terms() == ["MetaClass"]
    made = kept.stat().st_mtime_ns
    assert text_model.UserText(copy, "utf-8").model("cpu", 1, Progress(False)).words == words
    assert kept.stat().st_mtime_ns == made
    kept.write_bytes(kept.read_bytes()[:-9])
    assert text.model("cpu", 1, Progress(False)).words == words


def test_a_whisper_with_no_tokenizer_json_gets_the_same_tokens(tmp_path):
    pytest.importorskip("transformers")
    source = hub.folder_of(TINY)
    left_out = shutil.ignore_patterns("tokenizer.json", "*.safetensors")
    shutil.copytree(source, tmp_path, ignore=left_out, dirs_exist_ok=True)
    config = hub.read_config(source)
    rebuilt = Tokens(tmp_path, config)
    original = Tokens(source, config)
    assert rebuilt.pieces == original.pieces
    assert rebuilt.encode(SENTENCES[0]) == original.encode(SENTENCES[0])


def test_a_ctc_recogniser_from_a_folder(folder, tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.Wav2Vec2Config(vocab_size=6, conv_dim=[8] * 7, pad_token_id=3, **sizes)
    model = transformers.Wav2Vec2ForCTC(config)
    model.lm_head.weight.data.normal_(0, 3)
    model.save_pretrained(tmp_path)
    Path(tmp_path, "vocab.json").write_text(json.dumps({"A": 0, "|": 1, "T": 2, "<pad>": 3, "<unk>": 4, "E": 5}))
    transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").save_pretrained(tmp_path)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(tmp_path)
    found = Transcriber(asr=tmp_path, hotwords=["tea"], beam=8).transcribe(folder / "a.flac", compare=True)
    assert set(found.text) == set("ATE ")
    assert found.text.split().count("TEA") > found.text_without_model.split().count("TEA")
    assert 4 < found.words[-1].end <= CUTS[0]
    (tmp_path / "model.safetensors").rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="safetensors"):
        Transcriber(asr=tmp_path)
