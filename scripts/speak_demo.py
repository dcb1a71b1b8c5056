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
VOLUME = 0.7

model_file = hf_hub_download("rhasspy/piper-voices", VOICE)
config_file = hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")
speaker = piper.PiperVoice.load(model_file, config_file)
sentences = list(speaker.synthesize((FOLDER / "demo.txt").read_text("utf-8")))
voice_rate = sentences[0].sample_rate
pause = voice_rate // 5  # samples before and after each sentence
samples = np.concatenate([np.pad(sentence.audio_float_array, pause) for sentence in sentences])
soundfile.write(FOLDER / "demo.ogg", soxr.resample(VOLUME * samples, voice_rate, RATE), RATE, subtype="OPUS")
