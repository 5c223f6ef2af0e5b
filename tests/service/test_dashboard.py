"""The dashboard, in a real browser."""

import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from browsers import chromium, watched_page
from model_builders import ModelBuilder, save
from playwright.sync_api import expect

import aoe
from aoe.kernels.runner import timing_label
from aoe.support.figures import range_sentence, rounded

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def browser(require_tool):
    with chromium(require_tool) as launched:
        yield launched


def test_sign_in_submit_cancel_resume_and_download(browser, sqlite_fleet, tmp_path):
    gate = sqlite_fleet.gate_searches()
    service, b = sqlite_fleet.serve(token="sesame"), ModelBuilder()
    x = b.conv(b.input("x", ["N", 32, 14, 14]), 32, 48, name=MARKUP)
    model = save(b.model(b.conv(b.conv(x, 48, 64), 64, 16)), tmp_path, f"{MARKUP}.onnx")
    with watched_page(browser, service.url) as page:
        button, panel = partial(page.get_by_role, "button", exact=True), page.locator("#job")
        page.goto(service.url)
        page.get_by_label("token").fill("wrong")
        button(name="Sign in").click()
        expect(page.get_by_role("alert")).to_contain_text("not the token")
        page.get_by_label("token").fill("sesame")
        button(name="Sign in").click()

        expect(panel).to_contain_text("Drop in a model")
        page.get_by_label("Model", exact=True).set_input_files(model)
        button(name="Tune").click()
        expect(page.locator("#refusal")).to_contain_text("leaves dimensions unfixed")
        expect(page.get_by_label("Input shapes")).to_be_focused()
        page.get_by_label("Input shapes").fill("x:1,32,14,14")
        page.get_by_text("More options").click()
        page.get_by_label("Search deeper").check()
        button(name="Tune").click()

        gate.let_through(1)
        expect(panel).to_contain_text(re.compile(r"1 of \d+ searches · about \d+ s left"))
        button(name="Cancel").click()
        expect(panel.locator(".state")).to_have_text("cancelled")
        [job] = service.client.jobs("cancelled")
        assert job.options["Fdeeper_opat"]
        gate.open()
        button(name="Resume").click()
        expect(panel.locator(".state")).to_have_text("succeeded")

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
        report.value.close()

        button(name="Delete").click()
        expect(panel).to_contain_text("Drop in a model")
        page.get_by_role("link", name="Tune bank").click()
        expect(page.locator("#records tbody tr")).to_have_count(len(service.export().splitlines()))
        page.get_by_label("Search the bank").fill("conv 64x48x3x3")
        expect(page.locator("#records tbody tr")).to_have_count(1)

        page.get_by_role("link", name="API").click()
        expect(page.locator("#TuningOption")).to_contain_text("Fnonhomo_split")
        expect(page.get_by_text("/v1/jobs/{id}/cancel")).to_be_visible()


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
