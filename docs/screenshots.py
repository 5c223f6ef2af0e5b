"""Renew the pictures of the dashboard and of the report, by tuning the README's ResNet-50."""

import sys
import tempfile
from pathlib import Path

DOCS = Path(__file__).parent

# The tests' helpers drive the same service and browser.
sys.path.append(str(DOCS.parent / "tests" / "helpers"))
from browsers import chromium, watched_page  # noqa: E402
from dashboards import Dashboard  # noqa: E402
from paths import MODELS  # noqa: E402
from services import Fleet  # noqa: E402

MARGIN = 16


def require_tool(name: str, found: object) -> object:
    return found or sys.exit(f"{name} is missing. Run `make tools`.")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Fleet(folder) as fleet:
        service, model = fleet.serve(), MODELS / "seeded" / "resnet50.onnx"
        job = service.succeed(service.client.submit(model, input_shape="image:32,3,224,224"))
        with chromium(require_tool) as browser, watched_page(browser, service.url) as page:
            page.set_viewport_size({"width": 1360, "height": 760})
            page.goto(f"{service.url}/#job/{job.id}")
            page.get_by_role("button", name="/conv1/Conv", exact=True).wait_for()
            page.screenshot(path=DOCS / "dashboard.png")

            report = Dashboard(page, service).report()
            report.set_viewport_size({"width": 1160, "height": 760})
            last = report.locator("section", has_text="Memory over time").bounding_box()
            area = {"x": 0, "y": 0, "width": 1160, "height": last["y"] + last["height"] + MARGIN}
            report.screenshot(path=DOCS / "report.png", full_page=True, clip=area)


if __name__ == "__main__":
    main()
