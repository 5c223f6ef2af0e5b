"""`POST /v1/inspections`."""

from model_builders import ModelBuilder, save


def test_it_answers_as_the_command_does(service, cli, tmp_path):
    b = ModelBuilder()
    model = b.model(b.on_host(b.conv(b.input("x", ["N", 3, 8, 8]), 3, 4)))
    expected = cli("inspect", save(model, tmp_path), "--json").json
    del expected["tune_command"]
    body = {"model": service.upload(model)}
    assert service.http.post("/v1/inspections", json=body).json() == expected

    for bad, field in (({}, "model"), (body | {"options": {"seed": 1}}, "seed")):
        refusal = service.http.post("/v1/inspections", json=bad)
        assert (refusal.status_code, refusal.json()["field"]) == (422, field)


def test_an_invalid_model_is_refused_in_the_commands_words(service, cli, tmp_path):
    b = ModelBuilder()
    model = b.model(b.node("Add", b.input("x", ["N"]), b.weight(5)))
    body = {"model": service.upload(model), "options": {"input_shape": "x:3"}}
    detail = service.http.post("/v1/jobs", json=body).json()["detail"]
    assert "do not broadcast" in detail
    assert detail in cli("tune", "--model", save(model, tmp_path), "--input_shape", "x:3").stderr
