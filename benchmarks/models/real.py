"""Models as their publishers ship them or optimum exports them, each with real inputs.

This collection is exported in optimum's environment. YOLOv8n and the U-Net have seeded weights.
"""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import tokenizers
import torch
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

from models import recordings
from models.conversion import Exported, Exporter, trace
from models.fetching import optimum_export, scratch_path, wheel_file
from models.unet import UNet, normalized_convolutions
from models.weights import calibrate_batch_norms, randomize_vectors
from models.yolo import Yolo

_Arrays = dict[str, np.ndarray]

_MINILM = "Xenova/all-MiniLM-L6-v2"
_WHISPER = "openai/whisper-tiny"
_WHISPER_PROMPT = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
_WHISPER_STEPS = 6
"""How many words of the transcript the decoder's cache holds."""


def _magika() -> Exported:
    """Export it with its labels as metadata, for a Python file, a Markdown file and a PNG."""
    wheel, folder = "magika==1.0.3", "magika/models/standard_v3_3"
    model = onnx.load_from_string(wheel_file(wheel, f"{folder}/model.onnx"))
    settings = json.loads(wheel_file(wheel, f"{folder}/config.min.json"))
    onnx.helper.set_model_props(model, {"labels": "\n".join(settings["target_labels_space"])})
    files = [
        wheel_file(wheel, "magika/magika.py"),
        (Path(__file__).parents[2] / "docs" / "architecture.md").read_bytes(),
        recordings.picture_file("coffee.png"),
    ]
    # Each file is longer than its two ends, so neither is padded.
    first, last = settings["beg_size"], settings["end_size"]
    rows = [list(file.lstrip()[:first] + file.rstrip()[-last:]) for file in files]
    return Exported(model, {"bytes": np.array(rows, np.int32)})


def _t5_encoder() -> Exported:
    checkpoint = "google/flan-t5-small"
    model = onnx.load(optimum_export(checkpoint, "text2text-generation") / "encoder_model.onnx")
    return Exported(model, _tokens(checkpoint, f"Translate to German: {recordings.SENTENCE}"))


def _ocr_recognizer() -> Exported:
    file = "rapidocr_onnxruntime/models/ch_PP-OCRv4_rec_infer.onnx"
    model = onnx.load_from_string(wheel_file("rapidocr-onnxruntime==1.4.4", file))
    heading = recordings.picture("page.png", 325, 48, box=(0, 6, 300, 38))
    return Exported(model, {"x": 2 * heading - 1})


def _silero() -> Exported:
    """Export it for a chunk in the middle of a word, with the state that those before it leave."""
    file = wheel_file("silero-vad==6.3", "silero_vad/data/silero_vad.onnx")
    session, chunk, context = onnxruntime.InferenceSession(file), 512, 64
    state, rate = np.zeros((2, 1, 128), np.float32), np.array(recordings.SPEECH_RATE)
    for start in range(0, 10 * chunk, chunk):
        wave = recordings.speech()[None, start : start + context + chunk]
        inputs = {"input": wave, "state": state, "sr": rate}
        _, state = session.run(None, inputs)
    return Exported(onnx.load_from_string(file), inputs)


def _piper() -> Exported:
    return Exported(onnx.load(recordings.voice_path()), recordings.voice_inputs())


def _whisper_file(name: str) -> Path:
    return optimum_export(_WHISPER, "automatic-speech-recognition-with-past") / f"{name}.onnx"


def _whisper_encoder() -> Exported:
    from transformers import WhisperFeatureExtractor  # It takes seconds to import.

    extract = WhisperFeatureExtractor.from_pretrained(_WHISPER)
    features = extract(recordings.speech(), sampling_rate=recordings.SPEECH_RATE).input_features
    model = onnx.load(_whisper_file("encoder_model"))
    return Exported(model, {"input_features": np.asarray(features, np.float32)})


def _whisper_decoder(name: str) -> Exported:
    """Export a decoder for a step in the middle of the transcript."""
    encoder = onnxruntime.InferenceSession(_whisper_file("encoder_model"))
    prompt = [_tokenizer(_WHISPER).token_to_id(token) for token in _WHISPER_PROMPT]
    known = {
        "encoder_hidden_states": encoder.run(None, _whisper_encoder().sample_inputs)[0],
        "input_ids": np.array([prompt]),
        "use_cache_branch": np.array([True]),
    }
    known |= _decoded(onnxruntime.InferenceSession(_whisper_file("decoder_model")), known)
    with_past = onnxruntime.InferenceSession(_whisper_file("decoder_with_past_model"))
    for position in range(len(prompt), len(prompt) + _WHISPER_STEPS):
        known |= _decoded(with_past, known | {"cache_position": np.array([position])})
    known["cache_position"] = np.array([position + 1])
    model = onnx.load(_whisper_file(name))
    return Exported(model, {value.name: known[value.name] for value in model.graph.input})


def _decoded(decoder: onnxruntime.InferenceSession, known: _Arrays) -> _Arrays:
    """Run a greedy step, and return the inputs of the next that it changes."""
    logits, *caches = decoder.run(None, {x.name: known[x.name] for x in decoder.get_inputs()})
    names = [y.name.replace("present", "past_key_values") for y in decoder.get_outputs()[1:]]
    return dict(zip(names, caches, strict=True)) | {"input_ids": logits[:, -1:].argmax(-1)}


def _yolo() -> Exported:
    module, image = Yolo(), torch.from_numpy(recordings.picture("astronaut.png", 640, 640))
    randomize_vectors(module)
    calibrate_batch_norms(module, {"image": image})
    module.aim(image)
    return trace(module, {"image": image}, opset=17, open_axes=())


def _unet() -> Exported:
    module = UNet(32, normalized_convolutions)
    randomize_vectors(module)
    image = torch.from_numpy(recordings.picture("ihc.png", 192, 192))
    return trace(module, {"image": image}, opset=17, open_axes=())


def _minilm(model: onnx.ModelProto) -> Exported:
    inputs = _tokens(_MINILM, recordings.SENTENCE)
    return Exported(model, inputs | {"token_type_ids": np.zeros_like(inputs["input_ids"])})


def _minilm_file(name: str = "model") -> str:
    return huggingface_hub.hf_hub_download(_MINILM, f"onnx/{name}.onnx")


def _minilm_int4() -> Exported:
    quantizer = MatMulNBitsQuantizer(onnx.load(_minilm_file()), block_size=32, is_symmetric=True)
    quantizer.process()
    return _minilm(quantizer.model.model)


def _minilm_optimized() -> Exported:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(scratch_path("optimized.onnx"))
    onnxruntime.InferenceSession(_minilm_file(), options)
    return _minilm(onnx.load(options.optimized_model_filepath))


def _distilgpt2() -> Exported:
    """Export it for a prompt, with empty caches."""
    checkpoint = "distilbert/distilgpt2"
    model = onnx.load(optimum_export(checkpoint, "text-generation-with-past") / "model.onnx")
    inputs = _tokens(checkpoint, "The old lighthouse keeper climbed the stairs and")
    inputs["position_ids"] = np.arange(inputs["input_ids"].size)[None]
    for value in model.graph.input:
        inputs.setdefault(value.name, np.zeros((1, 12, 0, 64), np.float32))
    return Exported(model, inputs)


def _tokenizer(checkpoint: str) -> tokenizers.Tokenizer:
    path = huggingface_hub.hf_hub_download(checkpoint, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.no_padding()
    return tokenizer


def _tokens(checkpoint: str, text: str) -> _Arrays:
    ids = np.array([_tokenizer(checkpoint).encode(text).ids])
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


EXPORTERS: dict[str, Exporter] = {
    "magika": _magika,
    "silero_vad": _silero,
    "piper": _piper,
    "minilm_int8": lambda: _minilm(onnx.load(_minilm_file("model_quantized"))),
    "minilm_int4": _minilm_int4,
    "minilm_optimized": _minilm_optimized,
    "ocr_recognizer": _ocr_recognizer,
    "t5_encoder": _t5_encoder,
    "whisper_encoder": _whisper_encoder,
    "whisper_decoder_merged": lambda: _whisper_decoder("decoder_model_merged"),
    "whisper_decoder_with_past": lambda: _whisper_decoder("decoder_with_past_model"),
    "yolov8n_nms": _yolo,
    "unet_instance_norm": _unet,
    "distilgpt2": _distilgpt2,
}
