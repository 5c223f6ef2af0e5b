"""The steps that a person takes on the dashboard."""

import re

from playwright.sync_api import expect


class Dashboard:
    def __init__(self, page, service, url=None):
        self.page, self.service, self.url = page, service, url or service.url
        self.panel, self.refusal = page.locator("#job"), page.locator("#refusal")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def choose(self, model):
        """Choose a model, and wait until it has been inspected."""
        with self.page.expect_response("**/v1/inspections", timeout=120_000):
            self.field("Model").set_input_files(model)
        expect(self.page.locator("#inspection table").first).to_be_visible()

    def unfold(self, is_open=True):
        script = "(groups, open) => groups.forEach((group) => (group.open = open))"
        self.page.locator("#submit details").evaluate_all(script, is_open)

    def layer(self, name):
        """Open a layer's record, and return it."""
        self.panel.get_by_role("button", name=name, exact=True).first.click()
        return self.panel.locator(".record")

    def download(self, link):
        """Follow a link to a file, and return where it was saved."""
        with self.page.expect_download(timeout=120_000) as download:
            self.page.get_by_role("link", name=link, exact=True).click()
        return download.value.path()

    def report(self):
        """Open the job's report, and return its page."""
        with self.page.expect_popup(timeout=120_000) as popup:
            self.page.get_by_role("link", name="Report").click()
        return popup.value

    def run(self, verb):
        """Press the form's button, and return the job once the page shows that it succeeded."""
        self.press(verb)
        return self.finished_job()

    def finished_job(self):
        expect(self.page.locator("#job:visible, #refusal:visible")).to_be_visible()
        assert self.panel.is_visible(), self.refusal.inner_text()
        id = re.search(r"#job/(\w+)", self.page.url)[1]
        job = self.service.succeed(id)
        expect(self.panel).to_contain_text(re.compile(f"succeeded.*{id}"))
        return job
