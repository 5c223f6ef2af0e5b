# For an ImageNet classifier. Run these in turn, each with `--config config.yml`:
# aoe optimize, aoe quantize, aoe tune, aoe compile. Paths are relative to this file.
model: classifier.onnx
save_dir: output

inputs:
  image:
    shape: [1, 3, 224, 224]
    mean: [123.675, 116.28, 103.53]
    std: [58.395, 57.12, 57.375]
    resize: 256 # the shorter side, before a central crop

optimize:
  rules: [rules.py]
  switches:
    recognise_attention: off
  check: class

quant:
  calib_data: images
  calib_num: 64
  method: percentile
  min_accuracy: 0.99 # with no labels, the cosine similarity to the float model

build:
  soc_version: Ascend310P3
  ncore: 4
  batch: 2
  parallel_jobs: 1
  opt_level: O1
