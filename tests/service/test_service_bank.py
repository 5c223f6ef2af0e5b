"""Following and cancelling an import, and searching the bank, over HTTP and on the page."""

import json
import shutil
from contextlib import suppress
from types import SimpleNamespace

import pytest
from many_records import export_of, many_records
from model_builders import convolutions
from paths import DATA
from playwright.sync_api import expect
from processes import is_alive, wait_for

from aoe import InputError
from aoe.api.settings import WorkerSettings
from aoe.api.store.state import store_of
from aoe.api.web.bank_import import BankImport, _CancelledError
from aoe.client.remote_bank import _RemoteBank
from aoe.knowledge_bank.schema import IDENTITY
from aoe.options.targets import find_target

IMPORT = "/v1/bank/import?progress=true"


@pytest.fixture(scope="module")
def export():
    return export_of(many_records(find_target("Ascend310P3"), 20, legal=True))


@pytest.fixture(scope="module")
def long_export(export):
    """It would take minutes, as each line is simulated."""
    return export * 1500


@pytest.mark.parametrize(
    "database", ["sqlite", pytest.param("postgres", marks=pytest.mark.acceptance)], indirect=True
)
def test_an_import_reports_its_progress_and_stops_when_the_client_leaves_or_cancels(
    fleet, export, long_export
):
    service = fleet.serve(jobs=0)
    others = set(service.children())
    with service.http.stream("POST", IMPORT, content=long_export) as answer:
        line = next(line for line in map(json.loads, answer.iter_lines()) if line["done"])
        assert (line["stage"], line["total"]) == ("checking", 30_000)
        importers = set(service.children()) - others
    wait_for(lambda: not all(map(is_alive, importers)))
    wait_for(lambda: not any(fleet.folder.rglob("0")))  # The upload is deleted.
    assert service.export() == ""

    with service.http.stream("POST", IMPORT, content=long_export) as answer:
        cancel = f"/v1/bank/import/{answer.headers['Import-Id']}/cancel"
        assert service.http.post(cancel).status_code == 204
        assert json.loads([*answer.iter_lines()][-1]) == {"stage": "cancelled"}
    wait_for(lambda: service.http.post(cancel).status_code == 404)

    def last_line(content):
        return json.loads(service.http.post(IMPORT, content=content).text.splitlines()[-1])

    failure = last_line(export + "{")
    assert (failure["stage"], "line 21" in failure["detail"]) == ("failed", True)
    assert service.export() == ""
    done = last_line(export)
    [warning] = done.pop("warnings")
    assert done == {"stage": "done", "read": 20, "stored": 20}
    assert "of the records claimed a wrong cost" in warning

    keys, query = [], {"q": "Ascend310P3", "limit": 7}
    while query.get("cursor", "") is not None:
        page = service.http.get("/v1/bank", params=query).json()
        keys += [record["key"] for record in page["records"]]
        query["cursor"] = page["next"]
    assert keys == sorted(json.loads(line)["key"] for line in export.splitlines())


@pytest.mark.parametrize("is_in_time", [True, False])
def test_a_cancel_in_the_last_moment_either_stops_the_storing_or_is_ignored(
    tmp_path, monkeypatch, export, is_in_time
):
    """The child runs on after the cancel, and none of its progress has reached the parent."""
    settings, stops = WorkerSettings(data=tmp_path), []

    def read_in_child(name, function, *arguments, check, on_progress):
        def report_progress(progress):
            if progress.stage == ("checking" if is_in_time else "storing"):
                task.cancel_request.set()
                try:
                    check()
                except _CancelledError as stop:
                    stops.append(stop)

        monkeypatch.setattr("aoe.api.work.banking.report_progress", report_progress)
        return function(*arguments)

    (path := tmp_path / "upload").write_text(export.partition("\n")[0])
    service = SimpleNamespace(settings=settings, read_in_child=read_in_child)
    task = BankImport(service, SimpleNamespace(path=path, name="team.jsonl"), None)
    with suppress(InputError):
        task.run()
    assert (len(stops), store_of(settings).bank.count()) == ((1, 0) if is_in_time else (0, 1))


def test_a_bank_from_afar_is_asked_once_and_only_for_what_is_needed(service, export, monkeypatch):
    # No other test of the shared service tunes for this chip.
    stored, export = (
        text.replace("Ascend310P3", "FarChip")
        for text in ((DATA / "graph_v1" / "bank.jsonl").read_text(), export)
    )
    service.http.post("/v1/bank/import", content=stored + export).raise_for_status()
    [group] = [r for r in map(json.loads, stored.splitlines()) if r["kind"] == "subgraph"]
    scope = {name: group[name] for name in ("kind", "target", "structure")}
    for query in ({"key": group["key"]}, {"family": ["other", group["workload"]["steps"][-1]]}):
        assert service.http.get("/v1/bank/export", params=scope | query).json() == group
    assert service.http.get("/v1/bank/export", params=scope).status_code == 422

    bank = _RemoteBank(service.client.connection)
    [cut] = bank.in_families(*scope.values(), group["workload"]["steps"])
    lines = [json.loads(line) for line in export.splitlines()][:2]
    identities = [tuple(line[name] for name in IDENTITY) for line in lines]
    assert (cut.key, list(bank.get(identities))) == (group["key"], identities)
    monkeypatch.setattr(bank, "_export", None)
    assert list(bank.get(identities[:1])) == identities[:1]


@pytest.mark.acceptance
def test_the_page_finds_a_layer_and_cancels_an_import(browser, gated_site, long_export, tmp_path):
    service = gated_site.service
    gated_site.gate.open()
    service.succeed(service.client.submit(convolutions(16, 176)))
    before = service.export()
    with gated_site.dashboard(browser) as dashboard:
        page = dashboard.page
        page.get_by_role("link", name="Tune bank").click()
        page.get_by_label("Search the bank").fill("conv176 176\N{MULTIPLICATION SIGN}32")
        expect(page.locator("#records tbody tr")).to_have_count(1)
        expect(page.locator("#records tbody tr")).to_contain_text("conv176 (Conv)")

        (file := tmp_path / "team.jsonl").write_text(long_export)
        page.locator("#import").set_input_files(file)
        expect(page.locator("#import-progress")).to_have_attribute("max", "30000", timeout=120_000)
        expect(page.locator("#imported")).to_have_text("Checking each record of team.jsonl…")
        importers = service.children()
        page.get_by_role("button", name="Cancel").click()
        expect(page.locator("#imported")).to_have_text("The import of team.jsonl was cancelled.")
        expect(page.locator("#importing")).to_be_hidden()
        expect(page.locator("#import")).to_be_enabled()
        wait_for(lambda: not all(map(is_alive, importers)))
        assert service.export() == before

        file.write_text(long_export.partition("\n")[0])
        page.locator("#import").set_input_files(file)
        expect(page.locator("#imported")).to_contain_text("claimed a wrong cost", timeout=120_000)


@pytest.mark.acceptance
def test_a_job_writes_again_what_a_deleted_bank_held(sqlite_fleet):
    gate, service = sqlite_fleet.gate_searches(), sqlite_fleet.serve()
    job = service.client.submit(convolutions(16, 48))
    gate.let_through(2)
    held = wait_for(lambda: len(lines := service.export().splitlines()) == 2 and lines)
    shutil.rmtree(sqlite_fleet.data / "bank")
    gate.open()
    job = service.succeed(job)
    assert any("was deleted or emptied" in warning for warning in job.warnings)
    assert set(held) < set(lines := service.export().splitlines())
    assert len(lines) == job.progress.total
