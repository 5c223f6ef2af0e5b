"""Copies a decoder's export with its matrices in 4 bits: `python four_bits.py SOURCE COPY`."""

import shutil
import sys
from pathlib import Path

import onnx
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer


def main(source: Path, copy: Path) -> None:
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
    model = onnx.load(source / "model.onnx")
    quantizer = MatMulNBitsQuantizer(model, block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, copy / "model.onnx")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
