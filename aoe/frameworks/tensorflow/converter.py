"""The script that runs tf2onnx on the files in a folder. Only its process loads TensorFlow."""

import json
import sys
from importlib import import_module
from pathlib import Path

_OPSET = 18
_UNKNOWN_OUTPUT_STATUS = 3


def _convert(folder: Path) -> int:
    tf, tf2onnx = import_module("tensorflow"), import_module("tf2onnx")
    ends = json.loads((folder / "ends.json").read_text())
    definition = tf.compat.v1.GraphDef.FromString((folder / "graph.pb").read_bytes())
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(definition, name="")
    for output in ends["outputs"]:
        name, _, index = output.partition(":")
        if int(index) >= len(graph.get_operation_by_name(name).outputs):
            (folder / "failure.txt").write_text(output)
            return _UNKNOWN_OUTPUT_STATUS
    model, _ = tf2onnx.convert.from_graph_def(
        definition,
        input_names=list(ends["inputs"]),
        output_names=ends["outputs"],
        tensors_to_rename=ends["inputs"],
        opset=_OPSET,
    )
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return 0


def main(folder: Path) -> int:
    try:
        return _convert(folder)
    except Exception as error:  # noqa: BLE001 - TensorFlow and tf2onnx raise every kind
        cause = " ".join(str(error).split())[:400].rstrip(".") or type(error).__name__
        (folder / "failure.txt").write_text(cause, errors="replace")
        return 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
