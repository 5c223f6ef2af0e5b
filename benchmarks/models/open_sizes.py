"""Models whose sequence, or whose height and width, stay open. Only BERT has published weights."""

import torch
import transformers

from models.conversion import Exported, Exporter, random_image, trace
from models.pretrained import PLAIN_FLOAT32, WORD_IDS, OneField
from models.unet import UNet
from models.weights import calibrate_batch_norms, randomize_vectors
from models.yolo import OpenYolo

_IMAGE_AXES = {0: "batch", 2: "height", 3: "width"}


def _bert() -> Exported:
    bert = transformers.AutoModel.from_pretrained(
        "google-bert/bert-base-uncased", add_pooling_layer=False, **PLAIN_FLOAT32
    )
    tokens = torch.randint(*WORD_IDS, (1, 128))
    inputs = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    return trace(OneField(bert, "last_hidden_state"), inputs, 17, ("batch", "sequence"))


def _yolo() -> Exported:
    module, inputs = OpenYolo(), random_image(320)
    randomize_vectors(module)
    calibrate_batch_norms(module, inputs)
    return trace(module, inputs, 17, _IMAGE_AXES, output_axes={0: "batch", 2: "anchors"})


def _unet() -> Exported:
    module = UNet(32)
    randomize_vectors(module)
    return trace(module, random_image(128), 17, _IMAGE_AXES)


EXPORTERS: dict[str, Exporter] = {"yolov8n": _yolo, "unet": _unet, "bert_base": _bert}
