"""A service with its default limits takes large batches, and a job that hits a limit names it."""

import pytest
from model_builders import one_node, seeded_model

pytestmark = pytest.mark.acceptance
TOKENS = ("input_ids", "attention_mask", "token_type_ids")


@pytest.mark.parametrize(
    ("name", "input_shape"),
    [
        ("vgg16", "image:1024,3,224,224"),
        ("bert_base", ";".join(f"{name}:1024,512" for name in TOKENS)),
    ],
)
def test_a_batch_of_1024_is_tuned(sqlite_fleet, tmp_path, name, input_shape):
    service, model = sqlite_fleet.serve(), seeded_model(name, tmp_path)
    job = service.client.submit(model, input_shape=input_shape, soc_version="Ascend910B1")
    assert service.client.wait(job).error is None


def test_a_search_that_runs_out_of_memory_names_the_setting(sqlite_fleet, compile_cache):
    service = sqlite_fleet.serve(memory_mib=1024)
    job = service.client.submit(one_node("Tanh", [2**14, 2**14]), soc_version="cpu")
    assert "1,024 MiB, the service's memory_mib" in service.client.wait(job).error
