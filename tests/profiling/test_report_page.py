"""The HTML report, as Chromium shows it."""

import re
from dataclasses import replace

import pytest
from browsers import chromium, watched_page
from model_builders import cramped_chip, residual_network, save, small_cnn

import aoe
from aoe.profiling.page import report_page
from aoe.profiling.sections import section_for
from aoe.runtime.profile.layers import profile_of
from aoe.support.figures import rounded

MARKUP = '</title></svg><img src="x" onerror="alert(1)"><script>alert(2)</script>&amp;'


@pytest.fixture(scope="module")
def browser(require_tool):
    with chromium(require_tool) as opened:
        yield opened


def card(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def figures(path):
    return re.findall(r"<dt>(\w+)</dt><dd>([^<]*)", path.read_text())


def test_a_tunes_report(cli, browser, tmp_path):
    model, path = save(residual_network(prefix=MARKUP), tmp_path, "<b>.onnx"), tmp_path / "r.html"
    flags = "--soc_version", cramped_chip(tmp_path), "--report"
    [report] = cli("tune", "-m", model, "-j", 1, "--jobs", 1, "--json", *flags, path).json["models"]
    with watched_page(browser, path.as_uri()) as page:
        page.goto(path.as_uri())
        assert page.locator("img, script, h1 b").count() == 0
        assert page.title() == "<b>.onnx · aoe"
        assert page.locator("dt + dd").all_inner_texts()[1:] == [
            f"{rounded(report[key])} µs" for key in ("default_us", "tuned_us", "bound_us")
        ]
        rows = card(page, "by layer").locator("tr:has(td)").all_inner_texts()
        assert sorted(row.split("\t")[:5] for row in rows) == sorted(
            [o["name"], o["type"], o["source"], rounded(o["default_us"]), rounded(o["tuned_us"])]
            for o in report["operators"]
        )
        assert card(page, "in pieces").locator("tr:has(td)").count() == len(report["groups"]) > 0
        assert f"{MARKUP}narrow0" in card(page, "most of the time").inner_text()
        shares = card(page, "most of the time").locator("[data-label=Share]").all_inner_texts()
        assert len(shares) > 1
        assert shares == sorted(shares, key=lambda share: -int(share.strip("<%")))
        assert "cube" in card(page, "each pipe").inner_text()
        convolutions = [op["name"] for op in report["operators"] if op["type"] == "Conv"]
        tips = card(page, "Roofline").locator("circle title").all_text_contents()
        assert sorted(tip.rpartition(": ")[0] for tip in tips) == sorted(convolutions)
        assert MARKUP in card(page, "Memory").locator("svg").text_content()
        for width in (1360, 400):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width

    assert cli("profile", model, *flags, tmp_path / "p.html").status == 0
    assert figures(tmp_path / "p.html") == figures(path) != []


def test_5000_layers_make_a_light_page(browser, tmp_path):
    build = aoe.compile(small_cnn()).build
    small = profile_of(build)
    steps = [small.steps[n % len(small.steps)] for n in range(5000)]
    steps = [replace(s, name=f"/block.{n}/op", us=s.us + n / 1000) for n, s in enumerate(steps)]
    profile = replace(small, steps=steps, live_bytes=list(range(5000)))
    (path := tmp_path / "r.html").write_bytes(report_page([section_for(build, profile, "m", None)]))
    assert path.stat().st_size < 1_200_000
    with watched_page(browser, path.as_uri()) as page:
        page.goto(path.as_uri())
        shown = "[...document.querySelectorAll('*')].filter(e => e.checkVisibility()).length"
        assert page.evaluate(shown) < 3000
        assert page.locator(".layers td:first-child", has_text="/block.").count() == 5000
        page.locator("summary").last.click()
        assert page.locator(".layers td").last.is_visible()


def test_several_models_share_a_page(cli, tmp_path):
    (folder := tmp_path / "models").mkdir()
    for batch in (1, 2):
        save(small_cnn(batch=batch), folder, f"m{batch}.onnx")
    path = tmp_path / "r.html"
    assert cli("tune", "--model_path", folder, "-j", 1, "--jobs", 1, "--report", path).status == 0
    assert re.findall(r"<h1>(\S+)", path.read_text()) == ["m1.onnx", "m2.onnx"]


def test_a_bad_path_is_refused_before_the_tune(cli, tmp_path):
    outcome = cli("tune", "-m", save(small_cnn(), tmp_path), "--report", tmp_path)
    assert outcome.status == 2 and "is a folder" in outcome.stderr
    assert cli("bank", "list", "--json").json["records"] == []
