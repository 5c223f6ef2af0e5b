"""The command line's frame, the options and the writing of files."""

import errno
import os
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from processes import AOE, finish

import aoe
from aoe.cli import COMMANDS
from aoe.cli.common import help_for, print_table
from aoe.options import TuningOption, parse_options
from aoe.support import environment
from aoe.support.files import replacing


def test_help_imports_nothing_heavy():
    result = finish(sys.executable, "-X", "importtime", *AOE[1:], "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "aoe.cli" in imported
    assert not imported & {"onnx", "optuna", "numpy", "sqlalchemy", "pydantic", "rich"}


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(cli, command):
    assert command in cli("--help").stdout
    result = cli(command, "--help")
    assert (result.status, result.stdout.split()[:3]) == (0, ["usage:", "aoe", command])


def test_every_option_is_a_flag_of_tune(cli):
    text = cli("tune", "--help").stdout
    assert all(f"--{name} " in text for name in TuningOption.model_fields)


@pytest.mark.parametrize("name", TuningOption.model_fields)
def test_an_options_help_is_a_sentence_with_one_default(name):
    text = help_for(TuningOption.model_fields[name])
    assert text.count(". Default: ") == 1 and text.endswith(".")


def test_help_gives_defaults_that_are_false_or_zero(cli):
    text = " ".join(cli("tune", "--help").stdout.split())
    assert "from where it was interrupted. Default: off." in text
    assert "seed of the deeper search. Default: 0." in text


def test_version(cli):
    assert cli("--version").stdout == f"aoe {version('aoe')}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("tunes", "no command 'tunes'"),
        ("tune", "E10007: There is no model"),
        ("bank", "required: ACTION"),
        ("bank prune --dry", "unrecognized arguments: --dry"),
        ("tune --model=m --time=1", "E10053: unrecognized arguments: --time="),
        ("--model=m --model_path=d", "Give only one"),
        ("--model=m --job_type=1 --Fop_format", "Fop_format is for operator tuning"),
        ("--model=m --job_type=1 --tune_optimization_level=o1", "is for operator tuning"),
        ("--model=m --job_type=2 --Fnonhomo_split", "Fnonhomo_split is for subgraph tuning"),
        ("--model=m --tune_ops_file=f --Fop_format", "drop tune_ops_file"),
        ("--model=m --tune_optimization_level=O3", "use one of O1, O2"),
        ("--model=m --Fop_format=perhaps", "Bad Fop_format"),
        ("--model=m --time_budget=0", "Bad time_budget"),
        ("--model=m --time_budget=nan", "Bad time_budget"),
        ("--model_path=absent", "Cannot list absent"),
        ("--model m --job-type 3", "no job type 3"),
        ("--model=m --jobs=0", "Bad jobs"),
        ("--model=m --jobs=many", "Bad jobs: 'many'"),
        ("--model=m --framework=2", "no framework 2"),
        ("--model=m --soc-version=no-such-chip", "no-such-chip"),
        ("--model=m --input_shape=1,3,8,8", "not NAME:SIZES"),
        ("--model=m --input_shape=x:1x3", "not NAME:SIZES"),
        ("--model=m --input_shape=x:-2,3", "give 0 or more, or -1"),
        ("--model=m --input_shape=x:8~1,3", "not a size or a range"),
        ("--model=m --input_shape=x:1;x:2", "given twice"),
        ("--model=absent.onnx", "absent.onnx"),
    ],
)
def test_bad_usage_gets_one_line(cli, words, message):
    result = cli(*words.split())
    assert (result.status, result.stdout) == (2, "")
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


@settings(derandomize=True, max_examples=50)
@given(
    st.dictionaries(
        st.text("ab:/._0", min_size=1), st.lists(st.integers(1, 4096), max_size=4).map(tuple)
    ),
    st.sampled_from(["", " "]),
)
def test_shapes_as_text_equal_shapes_as_a_mapping(shapes, gap):
    entries = [f"{name}:{gap}{f',{gap}'.join(map(str, shape))};" for name, shape in shapes.items()]
    assert parse_options({"input_shape": gap.join(entries)}).input_shape == shapes


def test_the_python_api_refuses_what_it_would_ignore():
    with pytest.raises(aoe.InputError, match=r"no option 'soc'.*soc_version"):
        aoe.tune("model.onnx", soc="Ascend310")
    with pytest.raises(aoe.InputError, match="never searches"):
        aoe.compile("model.onnx", jobs=2)


def test_the_public_names_exist():
    assert all(callable(getattr(aoe, name)) for name in aoe.__all__)


def test_the_default_bank_is_in_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TUNE_BANK_PATH", "")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    assert environment.bank_folder() == tmp_path / ".local/share/aoe"


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_ends_quietly(unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    result = finish(
        *AOE, "--version", stdout=writer, env=os.environ | {"PYTHONUNBUFFERED": unbuffered}
    )
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("command", ["--version", "targets"])
def test_a_full_standard_output_gets_one_line(command):
    with open("/dev/full", "w") as full:
        result = finish(*AOE, command, stdout=full)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "No space left" in result.stderr


def test_names_are_printed_as_text(cli, capsys):
    print_table(["name"], [["[red]a:smile:\x1b[2J"]])
    assert "[red]a:smile:\\x1b[2J" in capsys.readouterr().out
    assert "\x1b" not in cli("\x1b[2J").stderr


def test_a_failed_write_leaves_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(aoe.AoeError, match="Free some space"), replacing(path) as file:
        file.write(b"new")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [p.read_text() for p in tmp_path.iterdir()] == ["old"]


def test_a_write_keeps_links_and_permissions(tmp_path):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with replacing(link) as file:
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize(
    ("name", "fix"), [("absent/file", "Create its folder"), ("", "not a folder")]
)
def test_a_bad_output_path_is_an_input_error(tmp_path, name, fix):
    with pytest.raises(aoe.InputError, match=fix), replacing(tmp_path / name):
        pass
