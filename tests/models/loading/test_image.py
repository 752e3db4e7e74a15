import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

import attriflow
from attriflow.data.readers.images import load_picture
from attriflow.models.loading.image import build_image_classifier, load_checkpoint, use_raw_pixels


@pytest.fixture(params=["resnet", "vit"])
def clf(request, models):
    return attriflow.load_image_classifier(tiny.image_folder(models, request.param), device="cpu")


def test_pictures_are_read_as_a_person_sees_them(tmp_path):
    grey = tiny.picture(0).convert("L")
    hidden = Image.new("RGBA", (4, 4), (9, 9, 9, 0))
    turned, exif = grey.rotate(90), Image.Exif()
    exif[0x0112] = 6
    turned.save(tmp_path / "turned.png", exif=exif)
    deep = Image.fromarray(np.asarray(grey).astype(np.uint16) * 257)
    for source in (grey, grey.convert("P"), grey.convert("RGBA"), deep, tmp_path / "turned.png"):
        assert np.array_equal(load_picture(source, ""), grey.convert("RGB"))
    assert np.asarray(load_picture(hidden, "")).min() == 255


def test_a_strip_gets_a_complete_map(clf):
    (found,) = attriflow.explain(clf, [tiny.picture(0, (1, 1000))])
    assert found.scores.sum() == pytest.approx(found.output, abs=1e-3) and found.words is None


def test_a_cut_off_or_huge_picture_is_named(clf, tmp_path):
    tiny.picture(0, (200, 200)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:5000])
    with pytest.raises(attriflow.AttriflowError, match=r"cut\.jpg is not a whole"):
        attriflow.explain(clf, [tmp_path / "cut.jpg"])
    with pytest.raises(attriflow.AttriflowError, match="limit"):
        clf.logits([Image.new("1", (10_001, 10_001))])


def test_official_checkpoints_load_as_weights_only(tmp_path):
    source, clf = (build_image_classifier(None, "timm:test_vit", labels=["a", "b"]) for _ in range(2))
    torch.save(
        {"epoch": 3, "state_dict": source.model.state_dict(), "best_acc1": torch.tensor(9.0)}, tmp_path / "a.pth.tar"
    )
    load_checkpoint(clf, tmp_path / "a.pth.tar")
    use_raw_pixels(clf)
    picture = tiny.picture(0, (256, 256))
    resized = torch.nn.functional.interpolate(clf.pixels(picture, "")[None], (160, 160), mode="nearest")
    (found,) = attriflow.explain(clf, [picture], target=0)
    assert found.scores.shape == (256, 256) and found.output == pytest.approx(
        source.model.eval()(resized)[0, 0].item(), abs=1e-4
    )
    torch.save({"state_dict": {}, "code": tmp_path}, tmp_path / "b.pth.tar")
    with pytest.raises(attriflow.AttriflowError, match="more than weights"):
        load_checkpoint(clf, tmp_path / "b.pth.tar")


def test_a_new_head_is_no_excuse_for_a_backbone_that_lacks_weights(tmp_path):
    folder = tiny.image_folder(tmp_path, "vit")
    assert build_image_classifier(folder, "vit", labels=["a", "b"]).labels == ["a", "b"]
    weights = load_file(folder / "model.safetensors")
    del weights["vit.layernorm.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(attriflow.AttriflowError, match=r"no trained weights for vit\.layernorm"):
        build_image_classifier(folder, "vit", labels=["a", "b"])
