"""The dashboard, in a real browser."""

import json
import os
import re
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
from browsers import watched_page
from model_builders import ModelBuilder, one_node, save, write_chip
from paths import DATA
from playwright.sync_api import expect
from ranged_models import convolutional

import aoe
from aoe.api.web.form import WORKERS_OPTIONS
from aoe.job.report import report_from_json
from aoe.kernels.runner import timing_label
from aoe.options import FILE_OPTIONS, TuningOption, changed, parse_options
from aoe.options.bypass import with_bypass_applied
from aoe.support.figures import gain_remark, range_sentence, rounded, span

AIPP = "aipp_op { aipp_mode: static input_format: RGB888_U8 }"
MARKUP = "<img src=x onerror=alert(1)>"
WATCH = """route => {
    const stream = new EventSource(route);
    window.seen = [];
    stream.onmessage = ({ data }) => seen.push(JSON.parse(data));
    stream.onerror = () => stream.close();
}"""


def one_conv(batch=1, filters=16):
    b = ModelBuilder()
    return b.model(b.conv(b.input("x", [batch, 3, 10, 10]), 3, filters, name="stem"))


def test_sign_in_submit_cancel_resume_and_download(browser, gated_site, tmp_path):
    gate, service, home, b = gated_site.gate, gated_site.service, gated_site.url, ModelBuilder()
    x = b.conv(b.input("x", ["N", 32, 14, 14]), 32, 48, name=MARKUP)
    model = save(b.model(b.conv(b.conv(x, 48, 64), 64, 16)), tmp_path, f"{MARKUP}.onnx")
    with watched_page(browser, home) as page:
        button, panel = partial(page.get_by_role, "button", exact=True), page.locator("#job")
        page.goto(home)
        page.get_by_label("token").fill("wrong")
        button(name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("not the token")
        page.get_by_label("token").fill("sesame")
        page.context.set_offline(True)
        button(name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        page.context.set_offline(False)
        button(name="Sign in").click()

        page.get_by_label("Model", exact=True).set_input_files(model)
        expect(page.get_by_label("Shape of x")).to_have_value("1,32,14,14")
        page.get_by_text("what to tune, and for how long").click()
        page.get_by_label("Search deeper", exact=True).check()
        button(name="Tune").click()

        expect(panel).to_contain_text(re.compile(r"0 of \d+ searches"))
        page.evaluate(WATCH, f"v1/jobs/{page.url.rpartition('/')[2]}/events")
        page.wait_for_function("() => seen.length")
        gate.let_through(1)
        page.wait_for_function("() => seen.at(-1).progress.done === 1", timeout=120_000)
        expect(panel).to_contain_text(re.compile(r"1 of \d+ searches · about \d+ s left"))
        panel.get_by_text("Log", exact=True).click()
        button(name="Cancel").click()
        expect(panel.locator(".state")).to_have_text("cancelled")
        [job] = service.client.jobs("cancelled")
        assert job.options["Fdeeper_opat"]
        page.wait_for_function("() => seen.at(-1).state === 'cancelled'")
        gate.open()
        button(name="Resume").click()
        expect(panel.locator(".state")).to_have_text("succeeded")
        resumed = service.client.job(job)
        whole = job.run_seconds + (resumed.ended_at - resumed.started_at).total_seconds()
        assert resumed.run_seconds == pytest.approx(whole, abs=0.01)
        shown = "async seconds => (await import('./static/dom.js')).duration(seconds)"
        expect(panel).to_contain_text(f"ran for {page.evaluate(shown, resumed.run_seconds)}")
        expect(panel.locator("pre")).to_be_visible()
        expect(panel.locator("pre")).to_contain_text("Reloaded.")

        expect(panel.get_by_role("cell", name=MARKUP).first).to_be_visible()
        expect(panel.get_by_role("heading", name=f"{MARKUP}.onnx")).to_be_visible()
        expect(page.locator("main img")).to_have_count(0)
        with page.expect_download() as download:
            page.get_by_role("link", name="Download").click()
        compiled = aoe.load(download.value.path())
        label = timing_label(compiled.build.target)
        expect(panel).to_contain_text(f"After{rounded(compiled.latency_us)} µs{label}Roofline")
        expect(panel).to_contain_text(range_sentence(None, compiled.margins.no_range_reason))
        with page.expect_popup() as report:
            page.get_by_role("link", name="Report").click()
        expect(report.value.get_by_role("cell", name=MARKUP).first).to_be_visible()
        expect(report.value.get_by_role("img", name="Roofline")).to_be_visible()
        expect(report.value.locator("img")).to_have_count(0)
        report_url = report.value.url
        report.value.close()

        button(name="Sign out").click()
        expect(page.get_by_label("token")).to_be_visible()
        page.goto(report_url)
        page.get_by_label("token").fill("sesame")
        button(name="Sign in").click()
        expect(page.get_by_role("img", name="Roofline")).to_be_visible()

        page.goto(f"{home}/#job/{job.id}")
        button(name="Delete").click()
        expect(page.get_by_role("heading", name="New job")).to_be_visible()
        page.get_by_role("link", name="Tune bank", exact=True).click()
        expect(page.locator("#records tbody tr")).to_have_count(len(service.export().splitlines()))
        page.get_by_label("Search the bank").fill("conv 64x48x3x3")
        expect(page.locator("#records tbody tr")).to_have_count(1)

        with page.expect_download() as export:
            page.get_by_role("link", name="Export", exact=True).click()
        page.get_by_label("Import", exact=True).set_input_files(export.value.path())
        count = len(service.export().splitlines())
        expect(page.locator("#imported")).to_contain_text(f"Stored 0 of {count} records")
        page.get_by_label("Import", exact=True).set_input_files(model)
        expect(page.locator("#imported.error")).to_contain_text("Nothing was imported")

        page.get_by_role("link", name="API").click()
        expect(page.locator("#TuningOption")).to_contain_text("Fnonhomo_split")
        expect(page.get_by_text("/v1/jobs/{id}/cancel")).to_be_visible()


def test_the_form_has_every_option_and_a_file_field_for_each_file(dashboard):
    page = dashboard.page
    offered = [name for name in TuningOption.model_fields if name not in WORKERS_OPTIONS]
    expect(page.locator(".field > .row > code")).to_have_text(offered)
    with_files = page.locator(".field:has([type=file]) > .row > code").all_text_contents()
    assert set(with_files) == {*FILE_OPTIONS, "soc_version", "sample_input"}
    assert all(page.locator(".field > small").all_text_contents())


def test_refusals_are_in_view_and_in_the_forms_words(dashboard, tmp_path):
    page, refusal = dashboard.page, dashboard.refusal
    page.set_viewport_size({"width": 1280, "height": 800})
    dashboard.choose(save(one_conv("N"), tmp_path))
    dashboard.unfold()
    shape = page.get_by_label("Shape of x")
    shape.fill("")
    dashboard.press("Tune")
    expect(refusal).to_contain_text(re.compile("unfixed.*for example x:1,3,10,10$"))
    expect(refusal).to_be_in_viewport(ratio=1)
    expect(shape).to_be_focused()
    expect(shape).to_have_attribute("aria-invalid", "true")

    dashboard.field("Input shapes").fill("--input_shape='x:2,3,10,10'")
    expect(shape).to_have_value("2,3,10,10")
    dashboard.field("Batch sizes").fill("1,2")
    dashboard.press("Tune")
    expect(refusal).to_contain_text("Bad “Batch sizes”: “Input shapes” has no -1")
    expect(refusal).to_be_in_viewport(ratio=1)
    expect(dashboard.field("Batch sizes")).to_be_focused()


def test_files_are_visible_removable_and_never_stale(dashboard, tmp_path):
    page, path = dashboard.page, save(one_conv(), tmp_path)
    (aipp := tmp_path / "camera.cfg").write_text(AIPP)
    dashboard.choose(path)
    dashboard.unfold()
    dashboard.field("AIPP file").set_input_files(aipp)
    dashboard.unfold(False)
    dashboard.choose(save(one_conv(filters=8), tmp_path, "another.onnx"))
    expect(page.locator("#in-use")).to_contain_text("AIPP file: camera.cfg")
    dashboard.press("Reset AIPP file")
    dashboard.choose(path)

    save(mended := one_node("Relu", [1, 8]), tmp_path)
    os.utime(path, (0, 86_400))
    dashboard.press("Tune")
    expect(dashboard.refusal).to_contain_text("'model.onnx' has changed on disk")
    dashboard.choose(path)
    expect(page.get_by_label("Shape of x0")).to_be_visible()
    job = dashboard.run("Tune")
    assert (job.model, job.options) == (dashboard.service.upload(mended), {})


@pytest.mark.acceptance
def test_absent_weights_are_asked_for_before_the_job_starts(dashboard, tmp_path):
    path, page = tmp_path / "split.onnx", dashboard.page
    (tmp_path / "data").mkdir()
    onnx.save(one_conv(), path, save_as_external_data=True, location="data/w.bin", size_threshold=0)
    dashboard.choose(path)
    expect(page.locator("#inspection")).to_contain_text("keeps its weights in data/w.bin,")
    dashboard.press("Tune")
    expect(dashboard.refusal).to_contain_text("weights are missing")
    # With an output, the command would refuse the model that this job would tune.
    expect(page.locator("#command")).not_to_contain_text("--output")
    page.get_by_label("Add the weights").set_input_files(tmp_path / "data/w.bin")
    expect(page.locator("#command")).to_contain_text("--output=split")
    assert dashboard.run("Tune").has_model


def test_a_comparison_says_which_shapes_were_timed(dashboard, tmp_path):
    client, model = dashboard.service.client, save(one_node("Relu", ["N", 24]), tmp_path)
    ranged, fixed = (
        client.wait(client.submit(model, input_shape=f"x0:{rows},24")) for rows in ("1~4", 2)
    )
    dashboard.page.goto(f"{dashboard.url}/#job/{ranged.id}")
    dashboard.panel.get_by_text("Compare with another job").click()
    dashboard.page.get_by_label("The other job").select_option(fixed.id)
    figures = dashboard.panel.locator("details .figure")
    expect(figures).to_contain_text([re.compile("model.onnx.*x0 4.24"), re.compile("x0 2.24")])


def test_compile_then_tune_from_its_settings(dashboard, tmp_path):
    page, panel, b = dashboard.page, dashboard.panel, ModelBuilder()
    x = b.on_host(b.conv(b.input("x", ["N", 3, 11, 13]), 3, 24, name="stem"))
    np.save(samples := tmp_path / "photo.npy", np.ones((2, 3, 11, 13), np.float32))
    dashboard.choose(save(b.model(x), tmp_path))
    expect(page.locator("#inspection")).to_contain_text("1 operator left to the host")
    dashboard.unfold()
    dashboard.field("Samples").set_input_files(samples)
    page.get_by_label("Compile with the bank").check()
    compiled = dashboard.run("Compile")
    result = dashboard.service.client.result(compiled)
    assert result["bank"].keys() == {"hits", "misses"}
    expect(panel.locator(".note").first).to_contain_text("host")
    share = float(f"{100 * result['host_us'] / result['latency_us']:.2g}")
    expect(panel).to_contain_text(f"On the host{share:g}%")
    expect(panel).to_contain_text(re.compile(r"Error on 1 sample[\d.]+%within 1%"))
    reason = panel.get_by_role("cell", name="it has not been tuned for Ascend310P3")
    expect(reason).to_have_count(result["bank"]["misses"])
    assert result["bank"]["misses"]

    page.reload()
    dashboard.press("Use these settings")
    expect(page.locator("#in-use")).to_contain_text("Samples: photo.npy")
    page.get_by_label("Tune, then compile").check()
    tuned = dashboard.run("Tune")
    assert (tuned.kind, tuned.model, tuned.options) == ("tune", compiled.model, compiled.options)
    expect(panel.get_by_role("cell", name="none (host)")).to_have_count(1)


def test_the_examples_return_when_the_samples_go(dashboard, tmp_path):
    np.save(samples := tmp_path / "photo.npy", np.ones((2, 3, 10, 10), np.float32))
    dashboard.choose(save(one_conv("N"), tmp_path))
    dashboard.unfold()
    shape, advice = dashboard.page.get_by_label("Shape of x"), "Those filled in are examples"
    for own in ("", "4,3,10,10"):
        expect(shape).to_have_value("1,3,10,10")
        expect(dashboard.page.get_by_text(advice)).to_be_visible()
        dashboard.field("Samples").set_input_files(samples)
        expect(shape).to_have_value("")
        expect(dashboard.page.get_by_text(advice)).to_be_hidden()
        shape.fill(own)
        dashboard.press("Reset Samples")
    expect(shape).to_have_value("4,3,10,10")


def test_a_result_has_its_range_its_layers_records_and_a_comparison(dashboard, tmp_path):
    page, panel, client = dashboard.page, dashboard.panel, dashboard.service.client
    models = (convolutional(name="conv", batch=batch) for batch in (8, 1))
    jobs = [client.wait(client.submit(save(model, tmp_path), job_type=2)) for model in models]
    report, other = (report_from_json(client.result(job)["models"][0]) for job in jobs)
    remark = gain_remark(report.default_us / report.tuned_us, report.gain_error)
    real = f"real chip: {span(report.tuned_us_range)} µs"
    page.goto(f"{dashboard.url}/#job/{jobs[0].id}")
    expect(panel).to_contain_text(f"After{rounded(report.tuned_us)} µssimulated{real}")
    expect(panel.locator(".figure.gain")).to_contain_text(remark)

    dashboard.press("conv1")
    record = panel.locator(".record")
    expect(record).to_contain_text(re.compile("Bound by: .*8.64.56.56.*Found by: "))
    key = record.locator("p code").inner_text()
    banked = map(json.loads, dashboard.service.export().splitlines())
    [knobs] = (each["schedule"]["knobs"] for each in banked if each["key"].startswith(key))
    rows = [
        row.locator("code, small, .number").all_inner_texts()
        for row in record.locator("tbody tr").all()
    ]
    assert {knob: int(tuned) for knob, _, _, tuned in rows} == knobs
    assert ["m0", "The rows of a tile of sums."] in [row[:2] for row in rows]
    expect(record.locator("mark")).to_have_count(sum(row[2] != row[3] for row in rows))

    panel.get_by_text("Compare with another job").click()
    page.get_by_label("The other job").select_option(jobs[1].id)
    ours, theirs = (
        next(layer.tuned_us for layer in each.operators if layer.name == "conv1")
        for each in (report, other)
    )
    expect(panel).to_contain_text(f"conv1Conv{rounded(ours)}{rounded(theirs)}{theirs / ours:.2f}")

    with page.expect_popup() as popup:
        page.get_by_role("link", name="Report").click()
    for text in (real, remark):
        expect(popup.value.locator("dl")).to_contain_text(text)

    client.delete(jobs[0])
    page.reload()
    expect(panel).to_contain_text(f"Job {jobs[0].id} is gone")
    expect(page.get_by_role("link", name="Download")).to_have_count(0)


def test_a_warning_shows_whatever_the_log_level(dashboard, tmp_path):
    job = dashboard.service.client.submit(one_node("Relu", [1, 40]), seed=3, log="error")
    dashboard.page.goto(f"{dashboard.url}/#job/{job.id}")
    expect(dashboard.panel.locator(".note")).to_contain_text("Only the deeper search is random")


@pytest.mark.acceptance
def test_a_refused_model_that_is_overwritten_and_chosen_again(dashboard, tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(one_conv().SerializeToString()[:999])
    dashboard.field("Model").set_input_files(path)
    expect(dashboard.refusal).to_contain_text("truncated")
    dashboard.choose(save(mended := one_node("Relu", [1, 48]), tmp_path))
    assert dashboard.run("Tune").model == dashboard.service.upload(mended)


@pytest.mark.acceptance
def test_a_job_far_down_the_list_opens_in_view(dashboard):
    page, client = dashboard.page, dashboard.service.client
    oldest, *_ = [client.wait(client.submit(one_node("Relu", [1, 8]))) for _ in range(19)]
    page.set_viewport_size({"width": 1280, "height": 800})
    (link := page.locator(f"a[href='#job/{oldest.id}']")).wait_for()
    page.reload()
    link.scroll_into_view_if_needed()
    assert page.evaluate("scrollY") > 0
    link.click()
    expect(dashboard.panel.get_by_text(oldest.id)).to_be_in_viewport(ratio=1)


@pytest.mark.acceptance
@pytest.mark.parametrize("verb", ["Tune", "Compile"])
def test_the_command_and_the_curl_call_give_the_same_job(dashboard, site, tmp_path, verb):
    page, client = dashboard.page, dashboard.service.client
    (aipp := tmp_path / "it's $HOME.cfg").write_text(AIPP)
    dashboard.choose(save(one_conv("N", filters=40 + len(verb)), tmp_path, "my `model`.onnx"))
    page.get_by_label("Shape of x").fill("-1,3,10,10")
    dashboard.unfold()
    dashboard.field("Chip").select_option("Ascend910B1")
    dashboard.field("Batch sizes").fill("1,2")
    dashboard.field("AIPP file").set_input_files(aipp)
    dashboard.field("Do not reuse memory").check()
    page.get_by_role("radio", name=re.compile(f"^{verb}")).check()
    job = dashboard.run(verb)

    def output_of(script):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        settings = {
            "cwd": tmp_path,
            "env": os.environ | site.variables | {"PATH": path, "no_proxy": "*"},
        }
        return json.loads(subprocess.check_output(["sh", "-c", script], **settings))

    again = output_of(page.locator("#curl").text_content())
    assert (again["kind"], again["model"], again["options"]) == (job.kind, job.model, job.options)
    local = output_of(f"{page.locator('#command').text_content()} --json")
    us = local["models"][0]["tuned_us"] if verb == "Tune" else local["latency_us"]
    assert us == job.summary.tuned_us
    assert (tmp_path / "my `model`.aoem").exists()

    client.wait(again["id"])
    page.reload()
    dashboard.press("Use these settings")
    assert dashboard.run(verb).options == job.options


@pytest.mark.acceptance
def test_a_chip_file_and_single_operators_need_no_model(dashboard, tmp_path):
    tensor = {"format": "ND", "shape": [8, 16], "type": "float16"}
    operator = {"op": "Add", "input_desc": [tensor, tensor], "output_desc": [tensor]}
    (operators := tmp_path / "add.json").write_text(json.dumps([operator]))
    dashboard.press("Tune")
    expect(dashboard.refusal).to_have_text("Choose a model first.")
    dashboard.unfold()
    dashboard.field("Single operators").set_input_files(operators)
    dashboard.field("Chip as a file").set_input_files(write_chip(tmp_path, name='"Ours"'))
    expect(dashboard.field("Chip")).to_be_disabled()
    assert dashboard.run("Tune").summary.target == "Ours"
    expect(dashboard.panel).to_contain_text("Chip: chip.toml")


def test_another_sites_page_cannot_upload(browser, service, tmp_path):
    (tmp_path / "index.html").write_text("<title>Elsewhere</title>")
    script = """url => {
        const body = new FormData();
        body.append("file", new Blob(["sent by another site"]), "intruder");
        return fetch(url, {method: "POST", body, mode: "no-cors"}).then(() => {}, () => {});
    }"""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site, browser.new_page() as page:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        # From the service's own page the same script works, so the refusal is what stops it.
        for url, is_own in ((f"http://127.0.0.1:{site.server_port}", False), (service.url, True)):
            page.goto(url)
            page.evaluate(script, f"{service.url}/v1/files")
            assert ("intruder" in service.http.get("/v1/files?limit=500").text) == is_own
        site.shutdown()


def test_a_jobs_settings_mean_the_same_as_text(dashboard):
    """The form and the command take them as text, when a job starts from another's settings."""
    as_text = """async (options) => {
        const { asText } = await import("./static/options.js");
        const pairs = Object.entries(options).map(([name, value]) => [name, asText(name, value)]);
        return Object.fromEntries(pairs);
    }"""
    for fields in (
        {"input_shape": "x:0:1~8,3;scalar:", "fixed_input": "a=1,2;b=true;c=[];d=0.5"},
        {"input_shape": "x:-1,3", "dynamic_batch_size": "1,4", "out_nodes": "a:0;b"},
        {"input_shape": "x:1,3,-1,-1", "dynamic_image_size": "8,8;16,24", "time_budget": 1.5},
        {"input_shape": "x:-1,-1", "dynamic_dims": "1,2;3,4", "input_fp16_nodes": "x;y"},
        {"op_select_implmode": "high_precision", "optypelist_for_implmode": "Gelu,Exp"},
        {"build_bypass": {"ge.exec.disableReuseMemory": 1}},
    ):
        options = parse_options(fields)
        again = parse_options(dashboard.page.evaluate(as_text, changed(options)))
        assert with_bypass_applied(again) == with_bypass_applied(options)


def test_the_first_releases_results_are_shown(dashboard):
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.executescript((DATA / "service_v1" / "jobs.sql").read_text())
        [(tune,)] = connection.execute("SELECT result FROM jobs WHERE state = 'succeeded'")
    compilation = {
        "target": "Ascend310P3",
        "timing": "simulated",
        "calibrated": True,
        "latency_us": 50,
        "bank": {"hits": 1, "misses": 1},
        "host_operators": [{"name": "nms", "type": "NonMaxSuppression", "us": 40, "share": 0.8}],
        "gears": [],
    }
    shown = """async (result) => {
        const { resultView } = await import("./static/result.js");
        return resultView(result).map((node) => node.textContent).join(" ");
    }"""
    for result, words in ((json.loads(tune), "Roofline"), (compilation, "40.0 µs, simulated")):
        text = dashboard.page.evaluate(shown, result)
        assert words in text
        assert not re.search("undefined|NaN|null", text)
