"""Real inputs: sentences, photographs, and speech that a published voice reads."""

import io
import json
from functools import cache

import huggingface_hub
import numpy as np
import onnxruntime
from PIL import Image

from models.fetching import wheel_file

SENTENCE = (
    "The old lighthouse keeper climbed the stairs every evening, lit the lamp, and wrote the state "
    "of the weather in a book that nobody else would ever read."
)
SPEECH_RATE = 16_000

_VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
_PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ."  # noqa: RUF001
"""'The quick brown fox jumps over the lazy dog.'"""


def picture_file(name: str) -> bytes:
    """Return one of the photographs that scikit-image ships."""
    return wheel_file("scikit-image==0.26.0", f"skimage/data/{name}")


def picture(
    name: str, width: int, height: int, box: tuple[int, int, int, int] | None = None
) -> np.ndarray:
    """Return a photograph, or a box of it, as a batch of one in NCHW, from 0 to 1."""
    image = Image.open(io.BytesIO(picture_file(name))).convert("RGB")
    pixels = np.asarray(image.resize((width, height), box=box), np.float32) / 255
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None])


def voice_path() -> str:
    """Return the path of Piper's model."""
    return huggingface_hub.hf_hub_download(*_VOICE)


def voice_inputs() -> dict[str, np.ndarray]:
    """Return Piper's inputs for one sentence. Its noise is scaled by 0, so every run is alike."""
    ids = _voice_settings()["phoneme_id_map"]
    padded = "".join(f"{phoneme}_" for phoneme in f"^{_PHONEMES}")
    phonemes = np.array([[ids[symbol][0] for symbol in f"{padded}$"]])
    return {
        "input": phonemes,
        "input_lengths": np.array([phonemes.size]),
        "scales": np.array([0, 1, 0], np.float32),
    }


@cache
def speech() -> np.ndarray:
    """Return that sentence as Piper speaks it, at `SPEECH_RATE`."""
    wave = onnxruntime.InferenceSession(voice_path()).run(None, voice_inputs())[0].ravel()
    count = wave.size * SPEECH_RATE // _voice_settings()["audio"]["sample_rate"]
    return (np.fft.irfft(np.fft.rfft(wave), count) * count / wave.size).astype(np.float32)


def _voice_settings() -> dict:
    repository, model = _VOICE
    with open(huggingface_hub.hf_hub_download(repository, f"{model}.json"), "rb") as file:
        return json.load(file)
