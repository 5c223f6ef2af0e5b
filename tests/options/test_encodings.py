"""A user's text file means the same in every encoding that we read."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from aoe import InputError
from aoe.options.operator_names import Selection
from aoe.options.side_files import precision
from aoe.options.side_files.fusion_switches import read_switches
from aoe.options.side_files.structured import read_structured
from aoe.options.side_files.tune_ops import read_tune_ops
from aoe.text import decode, decode_blocks

UNICODE = ["utf-8", "utf-8-sig", "utf-16"]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\ufeff")), st.sampled_from(UNICODE))
@example("", "utf-8")
@example("conv1 # ±\n", "utf-8")
@example("conv1 # ✓\n", "utf-8-sig")
@example("été1\nété2\n", "utf-8")
@example("# coding: cp1252\ncafé\n", "utf-8")
@example("→←↑↓ ★☆ ±÷ ≤≥≠ ©®™ ┌──┐ €£¥ 🙂\n", "utf-8")
def test_unicode_is_never_taken_for_a_code_page(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("层\n", "gbk"),
        ("卷积1\n", "gbk"),
        ("/主干/池化/MaxPool", "gbk"),
        ("café\n", "cp1252"),
        ("entrée\nqualité\n", "cp1252"),
        ("conv1 # 20 € à côté\n", "cp1252"),
    ],
)
def test_short_text_in_a_code_page(text, encoding):
    assert decode(text.encode(encoding)) == text


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.text("a1 \néà€±", max_size=30),
    st.sampled_from(["utf-8", "utf-16", "gb18030", "cp1252"]),
    st.integers(2, 9),
)
def test_blocks_are_decoded_as_the_whole_is(text, encoding, size):
    content = text.encode(encoding)
    blocks = (content[at : at + size] for at in range(0, len(content), size))
    assert "".join(decode_blocks(blocks)) == decode(content)


def test_blocks_that_contradict_their_sample_are_refused(monkeypatch):
    monkeypatch.setattr("aoe.text._SAMPLE_BYTES", 1)
    with pytest.raises(ValueError, match="Save it as UTF-8"):
        list(decode_blocks(["café\n".encode(), "café\n".encode("cp1252")]))


def keep_dtype(path):
    return precision.read_keep_dtype(path).names[0]


def customize_dtypes(path):
    return precision.read_customize_dtypes(path)[0].nodes.names[0]


def op_precision_mode(path):
    return precision.read_op_precision_mode(path)[0].nodes.names[0]


def modify_mixlist(path):
    return precision.read_mixlist(path)[0][0]


def fusion_switch_file(path):
    return next(iter(read_switches(path).graph))


def tune_ops_file(path):
    return read_tune_ops(path).names[0]


def config(path):
    return read_structured("config", path)["model"]


@pytest.mark.parametrize("encoding", [*UNICODE, "gbk"])
@pytest.mark.parametrize(
    ("first_name", "text"),
    [
        (keep_dtype, "主干/卷积1 # 溢出\n"),
        (customize_dtypes, "主干/卷积1::InputDtype:float32\n"),
        (op_precision_mode, "[ByNodeName]\n主干/卷积1=high_precision\n"),
        (modify_mixlist, '{"black-list": {"to-add": ["主干/卷积1"]}}'),
        (fusion_switch_file, "主干/卷积1:off\n"),
        (tune_ops_file, '{"tune_ops_name": ["主干/卷积1"]}'),
        (config, "# 模型\nmodel: 主干/卷积1\n"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_chinese_names_in_a_side_file(tmp_path, first_name, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert first_name(str(tmp_path / "file")) == "主干/卷积1"


def test_an_empty_file_names_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert precision.read_keep_dtype(str(tmp_path / "file")) == Selection()


@pytest.mark.parametrize("content", [b"conv\x81 \x8d ", "conv1\n".encode("utf-16-le")])
def test_an_unknown_encoding_is_refused_with_the_fix(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(InputError, match=r"keep_dtype .* Save it as UTF-8"):
        precision.read_keep_dtype(str(tmp_path / "file"))
