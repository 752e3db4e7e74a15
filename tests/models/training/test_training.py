from functools import partial

import numpy as np
import pytest
import tiny
import torch

import attriflow
from attriflow.models.config import Finetune
from attriflow.models.loading import adapters
from attriflow.models.training import text_loss, whole
from attriflow.models.training.image import multi_target_loss
from attriflow.models.training.lora import finetune

ROWS = list(tiny.reviews(48))
DATA = [row["text"] for row in ROWS], [tiny.LABELS.index(row["label"]) for row in ROWS]


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "distilbert"])
def test_an_adapter_learns_and_loads_back_merged_or_not(load, models, tmp_path, family):
    clf = load(family)
    losses = finetune(clf, *DATA, Finetune(epochs=12, learning_rate=1e-2), seed=0)
    assert np.mean(losses[-3:]) < 0.9 * np.mean(losses[:3])
    card = {"base": str(tiny.text_folder(models, family)), "revision": None, "labels": tiny.LABELS}
    adapters.save(clf.model, tmp_path, card | ({"prompt": tiny.PROMPT} if clf.label_ids else {}))
    loaded = attriflow.load_text_classifier(tmp_path, device="cpu")
    np.testing.assert_allclose(loaded.logits(tiny.TEXTS), clf.logits(tiny.TEXTS), atol=1e-5)
    loaded.model = loaded.model.merge_and_unload()
    np.testing.assert_allclose(loaded.logits(tiny.TEXTS), clf.logits(tiny.TEXTS), atol=1e-4)
    with pytest.raises(attriflow.AttriflowError, match="was trained for"):
        attriflow.load_text_classifier(tiny.text_folder(models, family, seed=1), adapter=tmp_path)


def test_prefix_sharing_checkpointing_and_accumulation_change_no_loss(load):
    def losses(share_prefix=True, **settings):
        clf = load(dtype="float64", layers=2)
        clf.share_prefix = share_prefix
        return finetune(
            clf, *DATA, Finetune(**{"learning_rate": 1e-2, "epochs": 3, "batch_size": 48, **settings}), seed=0
        )

    plain = losses(share_prefix=False)
    for settings in ({}, {"gradient_checkpointing": True}, {"batch_size": 8, "accumulation": 6}):
        np.testing.assert_allclose(losses(**settings), plain, atol=1e-4)


@pytest.mark.parametrize(("family", "dtype"), [("llama", "bfloat16"), ("gpt2", "float32"), ("bert", "float32")])
def test_checkpointing_keeps_less_and_changes_no_loss_even_with_dropout_and_a_shared_prefix(load, family, dtype):
    def run(gradient_checkpointing):
        clf, widths, saved = load(family, dtype=dtype), [], []
        clf.lookup.register_forward_pre_hook(lambda _, ids: widths.append(ids[0].shape))
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x.numel()) or x.detach(), lambda x: x):
            losses = finetune(
                clf, *DATA, Finetune(batch_size=48, epochs=2, gradient_checkpointing=gradient_checkpointing), seed=0
            )
        return losses, widths, sum(saved)

    plain_losses, plain_widths, plain_saved = run(False)
    losses, widths, saved = run(True)
    np.testing.assert_allclose(losses, plain_losses, atol=1e-2 if dtype == "bfloat16" else 1e-5)
    assert widths == plain_widths and saved < plain_saved / 2
    # The prefix runs once for each of the two updates, as a single row.
    assert widths.count((1, len(load(family).prompter.prefix))) >= (0 if family == "bert" else 2)


def test_a_batch_of_unequal_texts_trains_in_groups_with_the_same_losses(load, monkeypatch):
    def run():
        clf, sizes = load(dtype="float64", layers=2), []
        clf.lookup.register_forward_pre_hook(lambda _, ids: sizes.append(ids[0].numel()))
        texts = [text * (1 + 3 * (number % 3 == 0)) for number, text in enumerate(DATA[0])]
        return finetune(clf, texts, DATA[1], Finetune(batch_size=48, epochs=3, learning_rate=1e-2), seed=0), sum(sizes)

    losses, tokens = run()
    monkeypatch.setattr(text_loss, "plan_batches", lambda costs, budget: [list(range(len(costs)))])
    whole_losses, whole_tokens = run()
    np.testing.assert_allclose(losses, whole_losses, atol=1e-5)
    assert tokens < 0.7 * whole_tokens


def test_a_short_prefix_gets_no_pass_of_its_own_unless_that_would_change_the_dropout(load):
    def rows_of_last_two_passes(family):
        clf, rows = load(family), []
        clf.lookup.register_forward_pre_hook(lambda _, ids: rows.append(len(ids[0])))
        finetune(clf, *DATA, Finetune(batch_size=2), seed=0)
        return rows[-2:]

    assert rows_of_last_two_passes("llama") == [2, 2] and rows_of_last_two_passes("gpt2") == [1, 2]


def test_training_resumes_exactly_after_pre_emption(load, tmp_path):
    load = partial(load, layers=2)
    settings, checkpoint, steps = Finetune(epochs=2, checkpoint_seconds=0), tmp_path / "checkpoint", []

    def pre_empt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    unbroken, resumed = load("gpt2"), load("gpt2")
    expected = finetune(unbroken, *DATA, settings, 3)
    with pytest.raises(KeyboardInterrupt):
        finetune(load("gpt2"), *DATA, settings, 3, checkpoint, pre_empt)
    assert finetune(resumed, *DATA, settings, 3, checkpoint, lambda done, total: steps.append(done)) == expected
    assert steps == [5, 6] and np.array_equal(resumed.logits(tiny.TEXTS), unbroken.logits(tiny.TEXTS))
    assert finetune(load("gpt2"), *DATA, settings, 4) != expected


def test_the_multi_target_loss_is_the_mean_over_valid_classes():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log()
    assert multi_target_loss(logits, [[0, 2]]).item() == pytest.approx(1.5 * np.log(2))


@pytest.mark.parametrize("family", ["llama", "gpt2", "bert", "distilbert"])
def test_a_cut_model_is_the_first_layers_of_the_whole_one(load, family):
    cut, reference = load(family, layers=2), load(family)
    (blocks,) = (module for module in reference.model.modules() if isinstance(module, torch.nn.ModuleList))
    del blocks[2:]
    ids = torch.tensor([cut.prompter.encode(tiny.TEXTS[0]).ids])
    logits = reference.model(ids, **({"use_cache": False} if cut.label_ids else {})).logits[0]
    np.testing.assert_allclose(
        cut.logits(tiny.TEXTS[:1])[0], logits[-1, cut.label_ids] if cut.label_ids else logits, atol=1e-5
    )
    with pytest.raises(attriflow.AttriflowError, match="has 4 layers"):
        load(family, layers=5)


@pytest.mark.parametrize(("family", "dtype"), [("gpt2", "float32"), ("bert", "float32"), ("qwen3", "bfloat16")])
def test_whole_training_moves_every_layer_and_saves_an_ordinary_model(load, tmp_path, family, dtype):
    clf = load(family, layers=2, dtype=dtype)
    before = {name: weight.clone() for name, weight in clf.model.named_parameters()}
    clf.logits(tiny.TEXTS)
    losses = whole.finetune(clf, *DATA, Finetune(method="whole", epochs=12, learning_rate=3e-3), 0)
    assert np.mean(losses[-3:]) < 0.9 * np.mean(losses[:3]) and clf.dtype == getattr(torch, dtype)
    assert [
        name for name, weight in clf.model.named_parameters() if weight.ndim > 1 and weight.equal(before[name])
    ] == []
    whole.save(clf, tmp_path, {"labels": tiny.LABELS} | ({"prompt": tiny.PROMPT} if clf.label_ids else {}))
    loaded = attriflow.load_text_classifier(tmp_path, device="cpu", dtype=dtype)
    assert loaded.labels == tiny.LABELS and loaded.model.config.num_hidden_layers == 2
    np.testing.assert_allclose(loaded.logits(tiny.TEXTS), clf.logits(tiny.TEXTS), atol=1e-5)


def test_whole_training_equals_a_plain_loop_and_resumes_exactly(load, tmp_path):
    settings = Finetune(method="whole", batch_size=48, epochs=2, learning_rate=1e-3, checkpoint_seconds=0)
    load = partial(load, layers=2)
    plain = load(dtype="float64")
    optimizer, expected = torch.optim.AdamW(plain.model.requires_grad_(True).parameters(), 1e-3, weight_decay=0), []
    for _ in range(2):
        rows = [plain.model(torch.tensor([plain.prompter.encode(text).ids])).logits[0, -1] for text in DATA[0]]
        loss = torch.nn.functional.cross_entropy(torch.stack(rows)[:, plain.label_ids], torch.tensor(DATA[1]))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(plain.model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        expected.append(loss.item())
    found = whole.finetune(load(dtype="float64"), *DATA, settings, 0)
    np.testing.assert_allclose(found, expected, atol=1e-5)
    with pytest.raises(ZeroDivisionError):
        whole.finetune(load(dtype="float64"), *DATA, settings, 0, tmp_path / "saved", lambda *_: 1 / 0)
    assert whole.finetune(load(dtype="float64"), *DATA, settings, 0, tmp_path / "saved") == found


def test_lora_takes_target_modules_and_dropout(load):
    def trained(**settings):
        clf = load()
        losses = finetune(clf, *DATA, Finetune(target_modules=["q_proj", "mlp.up_proj"], **settings), seed=0)
        return losses, [name.rpartition(".")[2] for name, m in clf.model.named_modules() if hasattr(m, "lora_A")]

    (plain, adapted), (dropped, _) = trained(), trained(dropout=0.5)
    assert adapted == ["q_proj", "up_proj"] * 4
    assert plain[0] == pytest.approx(dropped[0]) and plain[1:] != pytest.approx(dropped[1:], abs=1e-6)
    with pytest.raises(attriflow.AttriflowError, match=r"'qproj'.*Did you mean 'q_proj'"):
        finetune(load(), *DATA, Finetune(target_modules=["v_proj", "qproj"]), seed=0)
