"""PaddleOCR's own pipeline, with nothing changed but the class of its sessions."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

LINES = ["One changed line", "makes any ONNX model faster", "at 325 pixels, or 1024"]
PACKAGES = ("rapidocr-onnxruntime==1.4.4", "pyclipper", "shapely", "six", "tqdm")

PROGRAM = """
import json, sys
import aoe, onnxruntime

if swapped := sys.argv[1] == "aoe":
    onnxruntime.InferenceSession = aoe.InferenceSession
from rapidocr_onnxruntime import RapidOCR

ocr = RapidOCR()
print(json.dumps([ocr(picture)[0] for picture in sys.argv[2:]], default=float))
for part in (ocr.text_det.infer, ocr.text_cls.infer, ocr.text_rec.session) if swapped else ():
    assert part.session.compiled.build.opened and part.session._host is None
"""


def picture(path, lines, size):
    image = np.full((*size, 3), 255, np.uint8)
    for number, line in enumerate(lines, 1):
        cv2.putText(image, line, (20, 70 * number), cv2.FONT_HERSHEY_DUPLEX, 1.1, (0, 0, 0), 2)
    cv2.imwrite(str(path), image)
    return path


@pytest.mark.acceptance
def test_it_reads_the_same_text(tmp_path, compile_cache):
    # Its own requirements would put another OpenCV over ours.
    flags = ["--quiet", "--no-deps", "--ignore-requires-python", "--target", tmp_path / "packages"]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, *PACKAGES], check=True)
    pictures = [
        picture(tmp_path / "page.png", LINES, (260, 640)),
        picture(tmp_path / "label.png", LINES[:1], (130, 380)),
    ]
    path = os.pathsep.join(filter(None, [str(tmp_path / "packages"), os.getenv("PYTHONPATH")]))

    def read_with(runtime):
        command = [sys.executable, "-c", PROGRAM, runtime, *pictures]
        found = json.loads(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))
        return tuple(zip(*(line for page in found for line in page), strict=True))

    (boxes, texts, scores), wanted = read_with("aoe"), read_with("onnxruntime")
    assert (boxes, texts) == wanted[:2]
    assert scores == pytest.approx(wanted[2], abs=1e-3)
    assert texts[0] == LINES[0]
