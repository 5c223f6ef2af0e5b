"""The dashboard and the report by keyboard, in both colour schemes, and on a phone."""

import pytest
from model_builders import ModelBuilder, one_node, save
from playwright.sync_api import expect

pytestmark = pytest.mark.acceptance

LONG_NAME = "resnet_" * 25 + ".onnx"
CUT_OR_SQUEEZED = """() => [...document.querySelectorAll("main *:not(option, svg, svg *)")]
    .filter((node) => {
        const box = node.getBoundingClientRect();
        if (!node.checkVisibility() || !box.width) return false;
        const card = node.parentNode.closest(".card, section") ?? document.documentElement;
        const isName = node.matches("td:first-child") && node.textContent.length > 20;
        const edge = Math.min(card.getBoundingClientRect().right, innerWidth);
        return box.right > edge + 1 || (isName && box.width < 200);
    })
    .map((node) => node.outerHTML.slice(0, 100))"""


def each_view(dashboard, folder):
    """Show each view in turn, with all unfolded, and yield its name."""
    page, b = dashboard.page, ModelBuilder()
    x = b.input("pixel_values_of_the_first_camera", ["N", 3, 12, 12])
    x = b.on_host(b.conv(x, 3, 16, name="/layer1/layer1.0/downsample/downsample.0/Conv"))
    dashboard.choose(save(b.model(x), folder, LONG_NAME))
    dashboard.unfold()
    dashboard.field("Cores").fill("many")
    dashboard.press("Tune")
    expect(dashboard.refusal).to_be_visible()
    yield "form"
    dashboard.press("Reset Cores")
    job = dashboard.run("Tune")
    dashboard.panel.get_by_role("button", name="downsample.0/Conv").first.click()
    expect(page.locator(".kernel").first).to_be_visible()
    for title in ("Log", "Compare with another job"):
        dashboard.panel.get_by_text(title, exact=True).click()
    yield "tune"
    dashboard.press("Use these settings")
    page.get_by_label("Compile with the bank").check()
    dashboard.field("Chip").select_option("Ascend910B4")
    dashboard.run("Compile")
    yield "compilation"
    page.get_by_role("link", name="Tune bank", exact=True).click()
    expect(page.locator("#records table")).to_be_visible()
    yield "bank"
    page.goto(f"{dashboard.url}/v1/jobs/{job.id}/report")
    yield "report"


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_every_view_fits_and_passes_axe(browser, site, tmp_path, scheme, width):
    from axe_playwright_python.sync_playwright import Axe

    faults = []
    with site.dashboard(browser) as dashboard:
        (page := dashboard.page).set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        for view in each_view(dashboard, tmp_path):
            faults += [(view, "does not fit", node) for node in page.evaluate(CUT_OR_SQUEEZED)]
            # axe would fetch the style sheet again, which the report's policy forbids.
            found = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
            faults += [
                (view, rule["id"], node["html"][:100], node["failureSummary"])
                for rule in found.response["violations"]
                for node in rule["nodes"]
                if rule["impact"] in ("serious", "critical")
            ]
    assert faults == []


def test_a_job_by_keyboard_alone_and_in_view(browser, site, tmp_path):
    with site.dashboard(browser) as dashboard:
        page = dashboard.page

        def tab_to(target):
            for _ in range(80):
                page.keyboard.press("Tab")
                if target.evaluate("node => node === document.activeElement"):
                    return
            pytest.fail(f"Tab never reaches {target}")

        page.set_viewport_size({"width": 390, "height": 500})
        page.reload()
        with page.expect_file_chooser() as chooser:
            tab_to(dashboard.field("Model"))
            page.keyboard.press("Space")
        chooser.value.set_files(save(one_node("Relu", ["N", 8]), tmp_path))
        tab_to(page.get_by_label("Shape of x0"))
        page.keyboard.type("4,8\n")
        job = dashboard.finished_job()
        assert job.options == {"input_shape": {"x0": [4, 8]}}
        expect(dashboard.panel).to_be_focused()
        tab_to(dashboard.panel.locator("button.link").first)
        page.keyboard.press("Enter")
        expect(page.locator(".record")).to_contain_text("4\N{MULTIPLICATION SIGN}8")

        tab_to(page.get_by_role("link", name="New job"))
        page.keyboard.press("Enter")
        tab_to(page.locator(f"a[href='#job/{job.id}']"))
        assert page.evaluate("scrollY") > 0
        page.keyboard.press("Enter")
        expect(dashboard.panel.get_by_role("heading", level=1)).to_be_in_viewport()
