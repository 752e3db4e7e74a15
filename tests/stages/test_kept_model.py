"""The model that a worker keeps between jobs: each job gets it as if it had just been loaded."""

import sys
import warnings

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.cache import peak_memory
from attriflow.errors import AttriflowWarning
from attriflow.stages.common.kept_model import ModelKeeper


@pytest.fixture
def keeper():
    keeper = ModelKeeper()
    keeper.is_on = True
    return keeper


def counting(load):
    def counted():
        counted.calls += 1
        return load()

    counted.calls = 0
    return counted


def test_a_job_leaves_nothing_on_the_next_jobs_model_and_both_share_its_weights(keeper, load):
    loader = counting(load)
    first = keeper.get("key", loader)
    expected = first.logits(tiny.TEXTS)
    first.batcher.ran_out("work", 8, 10)
    first.model.get_input_embeddings().register_forward_hook(lambda module, inputs, output: 0 * output)
    first.model.model.rotary_emb.inv_freq.zero_()
    first.model.config.name_or_path = "changed"
    first.model.lm_head.weight.data = first.model.lm_head.weight.data * 2
    second = keeper.get("key", loader)
    assert loader.calls == 1 and second.lookup.weight.data_ptr() == first.lookup.weight.data_ptr()
    assert second.batcher.rows_that_fit("work", 10) is None and second.model.config.name_or_path != "changed"
    np.testing.assert_array_equal(second.logits(tiny.TEXTS), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_another_key_or_a_changed_weight_loads_the_model_again(keeper, load, dtype):
    loader = counting(lambda: load(dtype=dtype))
    keeper.get("key", loader)
    keeper.get("other", loader).lookup.weight.data[3, 5] += 0.5
    assert torch.equal(keeper.get("other", loader).lookup.weight, load(dtype=dtype).lookup.weight)
    assert loader.calls == 3


def test_each_job_gets_the_warnings_of_loading(keeper, load):
    def warning_load():
        warnings.warn("about the labels", AttriflowWarning, stacklevel=1)
        return load()

    for _ in range(2):
        with pytest.warns(AttriflowWarning, match="about the labels"):
            keeper.get("key", warning_load)


def test_a_model_that_cannot_be_copied_is_not_kept(keeper, load):
    def load_with_a_derived_tensor():
        model = load()
        model.model.derived = torch.ones(2, requires_grad=True) * 2
        return model

    loader = counting(load_with_a_derived_tensor)
    assert keeper.get("key", loader) is not keeper.get("key", loader) and loader.calls == 2


@pytest.mark.parametrize("kind", ["vit", "resnet"])
def test_a_copy_of_an_image_model_explains_as_the_model_does(keeper, models, kind):
    def load():
        return attriflow.load_image_classifier(tiny.image_folder(models, kind), device="cpu")

    copied, loaded = (attriflow.explain(model, [tiny.picture(0)])[0] for model in (keeper.get("key", load), load()))
    np.testing.assert_array_equal(copied.scores, loaded.scores)


def test_a_copy_of_a_language_model_explains_as_the_model_does(keeper, models):
    def load():
        return attriflow.load_language_model(tiny.text_folder(models, "llama"), device="cpu")

    both = (keeper.get("key", load), load())
    copied, loaded = (attriflow.explain(model, tiny.TEXTS[:1], response=" phone")[0] for model in both)
    np.testing.assert_array_equal(copied.scores, loaded.scores)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can forget a peak")
def test_a_jobs_peak_memory_counts_the_loading_and_no_earlier_job(monkeypatch):
    monkeypatch.setattr(peak_memory, "_floor_mb", None)
    np.ones(300 << 20, np.uint8)
    with_earlier_job = peak_memory.peak_memory_mb()
    peak_memory.start_peak_anew(0)
    assert peak_memory.peak_memory_mb() < with_earlier_job - 200
    peak_memory.start_peak_anew(10**6)
    assert peak_memory.peak_memory_mb() == 10**6
