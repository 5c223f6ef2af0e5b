"""A time's range over HTTP, on the dashboard and in the report."""

from browsers import chromium, watched_page
from model_builders import save
from playwright.sync_api import expect
from ranged_models import convolutional

from aoe.job.report import report_from_json
from aoe.support.figures import gain_remark, rounded, span


def test_a_range_and_a_gain_within_our_error_are_shown(require_tool, service, tmp_path):
    job = service.client.submit(save(convolutional(), tmp_path), job_type=2)
    report = report_from_json(service.client.result(service.client.wait(job))["models"][0])
    remark = gain_remark(report.default_us / report.tuned_us, report.gain_error)
    real = f"real chip: {span(report.tuned_us_range)} µs"
    with chromium(require_tool) as browser, watched_page(browser, service.url) as page:
        page.goto(f"{service.url}/#job/{job.id}")
        panel = page.locator("#job")
        expect(panel).to_contain_text(f"After{rounded(report.tuned_us)} µssimulated{real}")
        expect(panel.locator(".figure.gain")).to_contain_text(remark)
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Report").click()
        for text in (real, remark):
            expect(popup.value.locator("dl")).to_contain_text(text)
