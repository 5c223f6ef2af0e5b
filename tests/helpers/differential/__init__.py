"""Random graphs from the whole operator table, compared with ONNX Runtime.

    PYTHONPATH=tests/helpers python -m differential 0:20000

| module | job |
|---|---|
| `families/` | A generator for each operator, and for the idioms that exporters write |
| `draft.py`, `arrays.py` | A graph as it grows, with every tensor's value; the numbers in it |
| `undefined.py` | The nodes whose result ONNX leaves open, which are drawn again |
| `cases.py` | From a seed to a model, its inputs, and ONNX Runtime's outputs |
| `subjects.py`, `judge.py` | What is tested; whether it is right |
| `conditioning.py` | How far rounding alone can move a case's outputs |
| `shrink.py`, `survey.py` | A smaller graph with the same fault; a range of seeds |
"""
