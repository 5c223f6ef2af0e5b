"""The dashboard, while its service is away and once it is back."""

import onnx
import pytest
from model_builders import convolutions, one_node, save
from playwright.sync_api import expect


def test_an_upload_that_was_cut_off_is_sent_again_by_the_button(dashboard, tmp_path):
    dashboard.page.route("**/v1/files", lambda route: route.abort(), times=1)
    dashboard.field("Model").set_input_files(save(model := one_node("Relu", [1, 56]), tmp_path))
    expect(dashboard.refusal).to_contain_text("cannot be reached")
    assert dashboard.run("Tune").model == dashboard.service.upload(model)


@pytest.mark.acceptance
def test_an_inspection_that_was_cut_off_still_finds_absent_weights(dashboard, tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(convolutions(16), path, save_as_external_data=True, size_threshold=0)
    dashboard.page.route("**/v1/inspections", lambda route: route.fulfill(status=502), times=1)
    dashboard.field("Model").set_input_files(path)
    expect(dashboard.refusal).to_contain_text("502")
    dashboard.press("Tune")
    expect(dashboard.refusal).to_contain_text("weights are missing")


def test_the_bank_shows_again_by_itself(dashboard):
    page = dashboard.page
    page.context.set_offline(True)
    page.get_by_role("link", name="Tune bank").click()
    expect(page.locator("#records")).to_contain_text("cannot be reached")
    page.context.set_offline(False)
    expect(page.locator("#bank-size")).to_contain_text("record")
    expect(page.locator("#records .error")).to_have_count(0)
