import re
import stat
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import randomise_norms, tiny_detector

from yolo4sod import InputError, build_detector, load_detector, save_detector
from yolo4sod.weights.container import read_container, write_container

FORMAT_1 = Path(__file__).parent / "format-1.safetensors"


@pytest.fixture
def path(tmp_path):
    save_detector(tiny_detector(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def rewrite_description(path, **changes):
    description, tensors = read_container(path, "weights")
    write_container(path, "weights", description | changes, tensors)


def assert_refused(path, cause):
    with pytest.raises(InputError, match=f"^{re.escape(str(path))} .*{cause}.*$"):
        load_detector(path)


def test_a_round_trip_is_exact_and_repeatable(path):
    model = randomise_norms(tiny_detector("v3", class_names=["a", "b", "车"]))
    save_detector(model.to(memory_format=torch.channels_last), path)
    first, loaded = path.read_bytes(), load_detector(path)
    assert loaded.config == model.config
    assert not loaded.training
    assert all(parameter.requires_grad for parameter in loaded.parameters())
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    save_detector(loaded, path)
    assert path.read_bytes() == first


def test_int8_is_small_and_within_half_a_step(path):
    model = build_detector("yolov4-tiny")
    save_detector(model, path, int8=True)
    assert path.stat().st_size < 1.05 * sum(p.numel() for p in model.parameters())
    for saved, loaded in zip(model.parameters(), load_detector(path).parameters(), strict=True):
        assert loaded.dtype == torch.float32
        assert (saved - loaded).abs().max() <= saved.abs().max() / 253


def test_a_file_of_format_1_still_gives_the_same_outputs():
    model = load_detector(FORMAT_1)
    images = torch.linspace(0, 1, 3 * 40 * 56).view(1, 3, 40, 56)
    recorded = safetensors.torch.load_file(FORMAT_1.with_name("format-1-outputs.safetensors"))
    assert model.class_names == ("person", "car")
    torch.testing.assert_close(model(images), recorded, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("keep_aspect_ratio", "version"), [(True, 1), (False, 2)])
def test_only_a_stretching_model_needs_format_2(path, keep_aspect_ratio, version):
    model = load_detector(FORMAT_1)
    model.config = replace(model.config, keep_aspect_ratio=keep_aspect_ratio)
    save_detector(model, path)
    description, tensors = read_container(path, "weights")
    assert description["format_version"] == version
    assert tensors.keys() == read_container(FORMAT_1, "weights")[1].keys()
    assert load_detector(path).config == model.config


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664], ids=oct)
def test_saving_over_a_file_keeps_its_mode(path, mode):
    path.chmod(mode)
    save_detector(tiny_detector(), path)
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_new_file_gets_the_default_mode(path):
    (reference := path.with_name("reference")).touch()
    assert path.stat().st_mode == reference.stat().st_mode


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        save_detector(tiny_detector(), path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("keep", [0, 4, 1000, -1])
def test_a_cut_file(path, keep):
    path.write_bytes(path.read_bytes()[:keep])
    assert_refused(path, "damaged")


def test_one_changed_byte(path):
    content = bytearray(path.read_bytes())
    content[-9] ^= 1
    path.write_bytes(content)
    assert_refused(path, "checksum")


def test_a_changed_description(path):
    path.write_bytes(path.read_bytes().replace(b": 1400,", b": 1401,"))
    assert_refused(path, "checksum")


@pytest.mark.parametrize("wrap", [partial(torch.compile, backend="eager"), torch.nn.DataParallel])
def test_a_wrapped_model_is_saved_without_its_wrapper(path, wrap):
    model = tiny_detector("v1")
    save_detector(wrap(model), path)
    assert load_detector(path).config == model.config


def test_another_librarys_file(path):
    safetensors.torch.save_file({"weight": torch.ones(1)}, path)
    assert_refused(path, "not saved by yolo4sod")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3}, "format version 3.*upgrade"),
        ({"variant": "yolov9"}, "unknown variant"),
        ({"width": 1e6}, "at most 4"),
        ({"depth": 1e9}, "at most 4"),
        ({"image_size": 10**9}, "image size"),
        ({"anchors": 3}, "usable"),
        # These would take 12 GB if the model were built before it is checked.
        ({"variant": "v1", "width": 4, "class_names": [*map(str, range(100_000))]}, "does not fit"),
    ],
)
def test_a_description_that_cannot_be_right(path, changes, cause):
    rewrite_description(path, **changes)
    assert_refused(path, cause)


def test_another_variant_than_asked_for(path):
    with pytest.raises(InputError, match=r"model\.safetensors holds variant ours-nano"):
        build_detector("ours", pretrained=path)
