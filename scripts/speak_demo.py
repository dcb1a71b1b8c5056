"""Make the demo's recording from its sentences, with Piper's LJ Speech voice, whose data is in the public domain."""

from pathlib import Path

import numpy as np
import piper
import soundfile
import soxr
from huggingface_hub import hf_hub_download

FOLDER = Path(__file__).parent.parent / "src/manystream/transcription"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
RATE = 16_000

speaker = piper.PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", file) for file in (VOICE, f"{VOICE}.json")))
sentences = list(speaker.synthesize((FOLDER / "demo.txt").read_text("utf-8")))
rate = sentences[0].sample_rate
samples = np.concatenate([np.pad(sentence.audio_float_array, rate // 5) for sentence in sentences])
soundfile.write(FOLDER / "demo.ogg", soxr.resample(0.7 * samples, rate, RATE), RATE, subtype="OPUS")
