import os
import re
import runpy
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from model_builders import ModelBuilder
from paths import MODELS, ROOT

import aoe


def test_the_generated_tables_are_current():
    pages = runpy.run_path(ROOT / "docs" / "generate.py")["pages"]()
    stale = [path.name for path, text in pages.items() if text != path.read_text()]
    assert not stale, "run `python docs/generate.py`"
    assert "| `Fop_format` | off |" in pages[ROOT / "docs" / "options.md"]


def test_every_link_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page, target)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, (page, target, anchor)


def test_every_path_that_a_page_names_exists():
    folders = "aoe|api|benchmarks|docs|examples|kernels|knowledge_bank|tests|tuners"
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        text = page.read_text()
        paths = re.findall(rf"`((?:{folders})/[\w./]*)`", text)
        for folder, rows in re.findall(r"(?m)^\| in `(\S+/)` .*\n((?:\|.*\n)+)", text):
            cells = "".join(row.split("|")[1] for row in rows.splitlines())
            paths += [folder + name for name in re.findall(r"`([^`]+)`", cells)]
        assert [path for path in paths if not (ROOT / path).exists()] == [], page


def code_blocks(page):
    return re.findall(r"(?s)```(\w*)\n(.*?)```", (ROOT / "docs" / page).read_text())


@pytest.mark.parametrize(("language", "soc_version"), [("text", "Ascend310P3"), ("c", "cpu")])
def test_the_architecture_page_shows_the_real_code(language, soc_version, compile_cache):
    b = ModelBuilder()
    model = b.model(b.node("Relu", b.conv(b.input("x", [1, 64, 56, 56]), 64, 128, kernel=1)))
    if soc_version != "cpu":
        aoe.tune(model, soc_version=soc_version)
    build = aoe.compile(model, soc_version=soc_version).build
    workload = build.plan.kernels[1].workload
    listing = build.target.packager.listing(workload, build.choices[workload.key].schedule)
    shown = set(dict(code_blocks("architecture.md"))[language].splitlines()) - {"  ..."}
    assert shown - set(listing.splitlines()) == set()


def run_script(script, folder):
    """Run shell commands as a user would, and return what they print."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(
        ["bash", "-e", "-c", script],
        cwd=folder,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.acceptance
def test_the_readmes_terminal_session_runs_as_written(tmp_path):
    (tmp_path / "resnet50.onnx").symlink_to(MODELS / "seeded" / "resnet50.onnx")
    image = np.load(MODELS / "seeded" / "resnet50.npz")["image"]
    np.savez(tmp_path / "in.npz", image=image.repeat(32, axis=0))
    lines = dict(code_blocks("../README.md"))["console"].splitlines()
    commands = [line[2:] for line in lines if line.startswith("$ ")]
    printed = run_script("\n".join(commands), tmp_path).splitlines()
    shown = {line for line in lines if not line.startswith(("$ ", "..."))}
    assert shown - set(map(str.rstrip, printed)) == set()
    assert [len(each) for each in np.load(tmp_path / "out.npz").values()] == [32]


@pytest.mark.acceptance
def test_the_tutorial_runs_as_written(tmp_path, compile_cache):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    steps = {"sh": "{}", "python": "python - <<'END'\n{}END\n"}
    blocks = code_blocks("tutorial.md")
    script = "".join(steps[kind].format(code) for kind, code in blocks if kind in steps)
    script = "trap 'kill %1 || true' EXIT\n" + script.replace("8000", port)
    printed = run_script(script, tmp_path)
    shown = {line for kind, code in blocks if kind == "text" for line in code.splitlines()}
    assert shown - set(map(str.rstrip, printed.splitlines())) == set()
    assert printed.count(" 0 miss(es)") == 2
