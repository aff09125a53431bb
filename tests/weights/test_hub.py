import pytest
import safetensors.torch
import torch
from helpers import tiny_detector
from hub_server import TOKEN
from huggingface_hub import ModelCard, constants

from yolo4sod import InputError, build_detector, load_detector, push_to_hub, save_detector
from yolo4sod.weights.released import RELEASED_WEIGHTS, ReleasedWeights


@pytest.fixture
def stocked(hub, tmp_path):
    def weights(classes):
        save_detector(tiny_detector(num_classes=classes), tmp_path / "file")
        return (tmp_path / "file").read_bytes()

    hub.repos["me/cars"] = {
        "main": {"model.safetensors": weights(1), "more/b.safetensors": weights(2)},
        "v2": {"model.safetensors": weights(3)},
    }
    hub.repos["me/gated"] = hub.repos["me/cars"]
    hub.gated.add("me/gated")
    hub.repos["me/bert"] = {
        "main": {"model.safetensors": safetensors.torch.save({"w": torch.ones(1)})}
    }
    return hub


@pytest.mark.parametrize(("tail", "classes"), [("", 1), ("/more/b.safetensors", 2), ("@v2", 3)])
def test_revisions_and_files(stocked, tail, classes):
    assert len(build_detector("ours-nano", pretrained=f"hf://me/cars{tail}").class_names) == classes


def test_downloads_once_says_nothing_of_the_machine_and_works_offline(stocked, monkeypatch):
    load_detector("hf://me/cars")
    load_detector("hf://me/cars")
    assert stocked.requests.count(("GET", "yolo4sod")) == 1
    assert {agent for _, agent in stocked.requests} == {"yolo4sod"}
    stocked.requests.clear()
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_detector("hf://me/cars").class_names == ("0",)
    with pytest.raises(InputError, match="offline mode is on"):
        load_detector("hf://me/cars@v2")
    assert not stocked.requests


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("me/none", "no such repository"),
        ("me/cars@v9", "no revision 'v9'"),
        ("me/cars/c.safetensors", "no file c.safetensors"),
        ("me/gated", "gated"),
        ("me/bert", "not saved by yolo4sod"),
        ("me/cars/model.pt", "not a .safetensors file"),
        ("cars", "not of the form"),
    ],
)
def test_each_fault_has_its_own_line(stocked, address, cause):
    with pytest.raises(InputError, match=f"^hf://.*{cause}.*$"):
        load_detector(f"hf://{address}")


def test_no_network(hub, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # the client waits between its tries
    hub.shutdown()
    hub.server_close()
    with pytest.raises(InputError, match="cannot be reached"):
        load_detector("hf://me/cars")
    with pytest.raises(InputError, match="cannot be reached"):
        push_to_hub(tiny_detector(), "me/cars", token=TOKEN)


def test_a_pushed_model_is_private_and_comes_back_with_a_token(hub, monkeypatch):
    model = tiny_detector(class_names=["<script>", "[a](b)\n# c", "d|e"])
    with pytest.raises(InputError, match="log in"):
        push_to_hub(model, "me/new")
    address = push_to_hub(model, "me/new", token=TOKEN)
    with pytest.raises(InputError, match="private"):
        load_detector(address)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    torch.testing.assert_close(load_detector(address).state_dict(), model.state_dict())
    card = hub.repos["me/new"]["main"]["README.md"].decode()
    assert not any(markup in card for markup in ("<script", "](", "\n# c", "d|e"))


def test_the_bundled_weights_go_as_they_are_and_can_be_released_from_there(hub):
    address = push_to_hub("ours-nano", "me/nano", private=False, token=TOKEN)
    card = ModelCard(hub.repos["me/nano"]["main"]["README.md"].decode())
    assert card.data.license == "cc-by-nc-sa-3.0"
    bundled = RELEASED_WEIGHTS[0]
    moved = ReleasedWeights(bundled.variant, bundled.name, f"{address}@main", bundled.sha256)
    assert moved.path().read_bytes() == bundled.path().read_bytes()


def test_a_card_that_the_owner_wrote_is_kept(hub):
    hub.repos["me/old"] = {"main": {"README.md": b"My notes"}}
    hub.private.add("me/old")
    push_to_hub(tiny_detector(), "me/old", token=TOKEN)
    assert hub.repos["me/old"]["main"]["README.md"] == b"My notes"
    assert "model.safetensors" in hub.repos["me/old"]["main"]


def test_a_public_repository_gets_weights_only_on_request(hub):
    hub.repos["me/open"] = {"main": {}}
    with pytest.raises(InputError, match=r"hf://me/open is public.*--public"):
        push_to_hub(tiny_detector(), "me/open", token=TOKEN)
    assert (hub.repos["me/open"], hub.large_files) == ({"main": {}}, {})
    push_to_hub(tiny_detector(), "me/open", private=False, token=TOKEN)
    assert "model.safetensors" in hub.repos["me/open"]["main"]
