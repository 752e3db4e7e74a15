"""A checkpoint gives the logits that transformers, PEFT or timm give for it, or is refused by name."""

import copy
import warnings

import numpy as np
import pandas as pd
import peft
import pytest
import timm
import tiny
import torch
import transformers
from PIL import Image

import attriflow
from attriflow import AttriflowError
from attriflow.models.loading import adapters

TEXTS = ["great", "quite poor camera and broken screen today", "the phone was lovely"]
PAIRS = [("the phone was great", "awful"), ("poor", "the battery was quite lovely today")]
SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
    "vocab_size": 420,
}
GROUPED = SIZES | {"num_key_value_heads": 1, "head_dim": 8}
HEADS = {
    "bert": SIZES,
    "roberta": SIZES | {"pad_token_id": 0, "type_vocab_size": 2},
    "electra": SIZES | {"embedding_size": 8},
    "albert": SIZES | {"embedding_size": 8},
    "deberta-v2": SIZES | {"pooler_hidden_size": 16, "type_vocab_size": 2},
    "convbert": SIZES | {"embedding_size": 16},
    "xlnet": {"d_model": 16, "n_layer": 2, "n_head": 2, "d_inner": 32, "vocab_size": 420},
    "llama": GROUPED | {"pad_token_id": None},
    "qwen3": GROUPED | {"pad_token_id": 2},
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "vocab_size": 420},
}
DECODERS = {
    "gemma2": GROUPED | {"final_logit_softcapping": 2.0, "sliding_window": 8},
    "cohere": SIZES | {"logit_scale": 0.5, "num_key_value_heads": 2},
    "mixtral": GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_moe": GROUPED | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "phi": SIZES,
    "opt": {
        "hidden_size": 16,
        "word_embed_proj_dim": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "ffn_dim": 32,
        "vocab_size": 420,
    },
    "gemma3": {
        "text_config": GROUPED,
        "vision_config": {key: SIZES[key] for key in list(SIZES)[:4]} | {"image_size": 16, "patch_size": 8},
        "mm_tokens_per_image": 4,
        "image_token_index": 419,
    },
}


def saved(folder, family, settings, kind=transformers.AutoModelForSequenceClassification, tokenizer=None):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **{"initializer_range": 0.2, "bos_token_id": 1, "eos_token_id": 2} | settings
    )
    tiny.like_trained(kind.from_config(config)).save_pretrained(folder)
    (tokenizer or tiny.pair_tokenizer()).save_pretrained(folder)
    return folder


def own_logits(model, tokenizer, inputs, **options):
    rows = [tokenizer(*([one] if isinstance(one, str) else one), return_tensors="pt", **options) for one in inputs]
    return np.array([model.eval()(**row).logits[0].detach().numpy() for row in rows])


def loaded(folder, kind=transformers.AutoModelForSequenceClassification):
    return kind.from_pretrained(folder), transformers.AutoTokenizer.from_pretrained(folder)


@pytest.mark.parametrize("family", HEADS)
def test_texts_and_pairs_in_one_batch_get_each_heads_own_logits(tmp_path, family):
    has_segments = family not in ("llama", "qwen3", "gpt2")
    folder = saved(tmp_path, family, HEADS[family], tokenizer=tiny.pair_tokenizer(has_segments))
    clf, inputs = attriflow.load_text_classifier(folder, device="cpu"), [*TEXTS, *PAIRS]
    reference = loaded(folder)
    expected = own_logits(*reference, inputs)
    np.testing.assert_allclose(clf.logits(inputs), expected, atol=1e-5)
    np.testing.assert_allclose(clf.logits([{"premise": a, "hypothesis": b} for a, b in PAIRS]), expected[3:], atol=1e-5)
    (found,) = attriflow.explain(clf, PAIRS[:1], method="occlusion", target=1)
    without = own_logits(*reference, [("the phone was", "awful")])[0]
    assert found.scores[3] == pytest.approx(np.diff(expected[3] - without).item(), abs=1e-4)
    assert found.fields == ["text"] * 4 + ["text_pair"] and found.spans[-1] == (0, 5)


@pytest.mark.parametrize("family", DECODERS)
def test_decoders_get_their_own_logits_and_omenn_is_exact_on_them(tmp_path, family):
    folder = saved(tmp_path, family, DECODERS[family], transformers.AutoModelForCausalLM, tiny.tokenizer("<s> $A"))
    clf = attriflow.load_text_classifier(folder, prompt=tiny.PROMPT, labels=np.array(tiny.LABELS), device="cpu")
    model, tokenizer = loaded(folder, transformers.AutoModelForCausalLM)
    expected = np.array([own_logits(model, tokenizer, [tiny.PROMPT.format(text=text)])[0, -1] for text in TEXTS])
    np.testing.assert_allclose(clf.logits(TEXTS), expected[:, clf.label_ids], atol=1e-5)
    lm = attriflow.load_language_model(model, tokenizer=tokenizer, prompt=tiny.PROMPT)
    positive = expected[:, clf.label_ids[1]]
    for found, values in (
        (attriflow.explain(clf, TEXTS, target=1), positive - expected[:, clf.label_ids[0]]),
        (attriflow.explain(lm, TEXTS, response=" positive", method="omenn_layers"), positive - expected.mean(1)),
        (attriflow.explain(lm, TEXTS, response=" positive"), positive - expected.mean(1)),
    ):
        np.testing.assert_allclose([one.scores.sum() + one.rest for one in found], values, atol=1e-4)


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_an_encoder_decoders_head_gets_its_own_logits_and_both_readings_of_a_word_count(tmp_path, family):
    stacks = {
        f"{side}_{key}": size
        for side in ("encoder", "decoder")
        for key, size in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 32))
    }
    sizes = (
        stacks | {"init_std": 0.2}
        if family == "bart"
        else {"d_kv": 8, "d_ff": 32, "num_layers": 2, "num_heads": 2, "decoder_start_token_id": 0}
    )
    folder = saved(
        tmp_path,
        family,
        sizes | {"d_model": 16, "vocab_size": 420, "pad_token_id": 0, "num_labels": 3},
        tokenizer=tiny.pair_tokenizer(False),
    )
    clf, inputs = attriflow.load_text_classifier(folder, device="cpu", dtype="float64"), [*TEXTS, *PAIRS]
    expected = own_logits(*loaded(folder), inputs)
    np.testing.assert_allclose(clf.logits(inputs), expected, atol=1e-4)
    found = attriflow.explain(clf, inputs, target=1)
    np.testing.assert_allclose([one.scores.sum() + one.rest for one in found], expected @ [-0.5, 1, -0.5], atol=1e-4)
    # Scaling a word's row of the shared table reaches both stacks, and the slope of that is gradient times input.
    (found,) = attriflow.explain(clf, [TEXTS[2]], method="gradient_x_input", target=1)
    model, tokenizer = loaded(folder)
    logits, table = model(**tokenizer(TEXTS[2], return_tensors="pt")).logits[0], model.get_input_embeddings().weight
    (token,) = tokenizer.encode(" phone", add_special_tokens=False)
    slope = (torch.autograd.grad(logits[1] - logits[::2].mean(), table)[0] * table)[token].sum()
    assert found.scores[1] == pytest.approx(slope.item(), rel=1e-2, abs=1e-5)


@pytest.mark.parametrize(
    ("family", "pad", "limit"),
    [("bert", 1, 32), ("roberta", 1, 30), ("roberta", 0, 31), ("xlm-roberta", 3, 28), ("mpnet", 1, 30)],
)
def test_each_family_reads_as_many_tokens_as_it_has_positions(tmp_path, family, pad, limit):
    settings = SIZES | {"max_position_embeddings": 32, "pad_token_id": pad}
    folder = saved(tmp_path, family, settings, tokenizer=tiny.pair_tokenizer(family == "bert"))
    clf, text = attriflow.load_text_classifier(folder, device="cpu"), "great phone " * 40 + "today"
    expected = own_logits(*loaded(folder), [text, (text, "poor")], truncation=True, max_length=limit)
    np.testing.assert_allclose(clf.logits([text, (text, "poor")]), expected, atol=1e-5)
    assert attriflow.explain(clf, [text])[0].details["truncated"] == {"words_kept": limit - 2, "words_cut": 83 - limit}


@pytest.mark.parametrize(
    ("family", "classes", "task_type"),
    [("bert", 3, "SEQ_CLS"), ("bert", 3, None), ("roberta", 20, "SEQ_CLS"), ("distilbert", 20, "SEQ_CLS")],
)
def test_an_adapters_number_of_classes_is_its_heads_whatever_else_it_saves(tmp_path, family, classes, task_type):
    base = tiny.saved(tmp_path / "base", tiny.network("", family), tokenizer := tiny.pair_tokenizer(False))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=classes)
    targets = ["q_lin" if family == "distilbert" else "query"]
    saves = ["classifier", "token_type_embeddings"]
    config = peft.LoraConfig(task_type=task_type, target_modules=targets, modules_to_save=saves)
    tiny.like_trained(peft.get_peft_model(model, config)).save_pretrained(tmp_path / "adapter")
    peft_model = peft.PeftModel.from_pretrained(
        transformers.AutoModelForSequenceClassification.from_pretrained(base, num_labels=classes), tmp_path / "adapter"
    )
    found = attriflow.load_model(tmp_path / "adapter", device="cpu").logits(TEXTS)
    np.testing.assert_allclose(found, own_logits(peft_model, tokenizer, TEXTS), atol=1e-5)


@pytest.mark.parametrize("head", [{"num_labels": 1}, {"num_labels": 3, "problem_type": "multi_label_classification"}])
def test_an_output_that_stands_by_itself_is_explained_by_itself(tmp_path, head):
    folder = saved(tmp_path, "bert", SIZES | head)
    expected = own_logits(*loaded(folder), PAIRS).max(1)
    found = attriflow.explain(attriflow.load_text_classifier(folder, device="cpu"), PAIRS)
    np.testing.assert_allclose([one.scores.sum() + one.rest for one in found], expected, atol=1e-4)


def test_a_chat_template_that_trims_gives_the_librarys_ids(models):
    tokenizer = tiny.tokenizer("<s> $A", tiny.CHAT.replace("message.content", "message.content | trim"))
    lm = attriflow.load_language_model(tiny.text_folder(models, "llama"), tokenizer=tokenizer, device="cpu")
    text = "  great phone \n"
    expected = tokenizer.apply_chat_template([{"role": "user", "content": text}], add_generation_prompt=True)
    assert lm.prompter.encode(text).ids == expected["input_ids"]
    assert attriflow.explain(lm, [text], response="poor")[0].spans == [(2, 7), (8, 13)]


@pytest.mark.parametrize(("family", "saves"), [("deberta-v2", None), ("deberta-v2", ["pooler"]), ("bert", None)])
def test_an_adapter_must_bring_each_weight_that_its_base_lacks(tmp_path, family, saves):
    base = saved(tmp_path / "base", family, HEADS[family], transformers.AutoModelForMaskedLM)
    model, tokenizer = loaded(base)
    config = peft.LoraConfig(task_type="SEQ_CLS", modules_to_save=saves, init_lora_weights=False)
    (model := peft.get_peft_model(model, config)).save_pretrained(tmp_path / "adapter")
    if saves is None:
        with pytest.raises(AttriflowError, match=r"no trained weights for \S*pooler.*modules_to_save"):
            attriflow.load_text_classifier(tmp_path / "adapter")
    else:
        found = attriflow.load_text_classifier(tmp_path / "adapter", device="cpu").logits(TEXTS)
        np.testing.assert_allclose(found, own_logits(model, tokenizer, TEXTS), atol=1e-5)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize("keeps_embeddings", [True, False])
def test_an_adapter_brings_its_added_token_and_its_chat_template(tmp_path, keeps_embeddings):
    tokenizer = tiny.tokenizer("<s> $A")
    base = saved(
        tmp_path / "base",
        "llama",
        GROUPED | {"vocab_size": len(tokenizer)},
        transformers.AutoModelForCausalLM,
        tokenizer,
    )
    model, tokenizer = loaded(base, transformers.AutoModelForCausalLM)
    tokenizer.add_tokens(["smartwatch"])
    tokenizer.chat_template = tiny.CHAT
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False))
    model.save_pretrained(tmp_path / "adapter", save_embedding_layers=keeps_embeddings)
    tokenizer.save_pretrained(tmp_path / "adapter")
    settings = {"prompt": tiny.PROMPT, "labels": tiny.LABELS, "device": "cpu"}
    if not keeps_embeddings:
        with pytest.raises(AttriflowError, match="no trained weights for the added tokens"):
            attriflow.load_text_classifier(tmp_path / "adapter", **settings)
        return
    clf = attriflow.load_text_classifier(tmp_path / "adapter", **settings)
    chat = [{"role": "user", "content": tiny.PROMPT.format(text="great smartwatch")}]
    ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    np.testing.assert_allclose(
        clf.logits(["great smartwatch"])[0], model(**ids).logits[0, -1, clf.label_ids].detach(), atol=1e-5
    )


def test_our_adapter_is_refused_on_a_base_that_differs_in_one_later_layer(tmp_path, models):
    base = tiny.text_folder(models, "llama")
    model, tokenizer = loaded(base, transformers.AutoModelForCausalLM)
    sibling = copy.deepcopy(model)
    card = {"base": str(base), "revision": None, "prompt": tiny.PROMPT, "labels": tiny.LABELS}
    adapters.save(peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM")), tmp_path / "adapter", card)
    sibling.model.layers[3].self_attn.q_proj.weight.data *= 1.05
    sibling.save_pretrained(tmp_path / "sibling")
    tokenizer.save_pretrained(tmp_path / "sibling")
    assert attriflow.load_text_classifier(base, adapter=tmp_path / "adapter", dtype="bfloat16").labels == tiny.LABELS
    with pytest.raises(AttriflowError, match="its own base model"):
        attriflow.load_text_classifier(tmp_path / "sibling", adapter=tmp_path / "adapter")


@pytest.mark.parametrize("change", ["data", "hook", "hook on the last position"])
def test_a_change_to_the_model_between_two_calls_shows(load, change):
    clf = load()
    attriflow.explain(clf, TEXTS)
    layer = clf.model.model.layers[0].mlp
    if change == "data":
        layer.up_proj.weight.data *= 2
    elif change == "hook":
        layer.register_forward_hook(lambda module, inputs, output: 2 * output)
    else:
        layer.register_forward_hook(lambda module, inputs, output: torch.cat([output[:, :-1], 3 * output[:, -1:]], 1))
    rows = [clf.model(torch.tensor([clf.prompter.encode(text).ids])).logits[0, -1, clf.label_ids] for text in TEXTS]
    np.testing.assert_allclose(clf.logits(TEXTS), torch.stack(rows), atol=1e-5)
    outputs = [one.output for one in attriflow.explain(clf, TEXTS, target=1, batch_size=3)]
    np.testing.assert_allclose(outputs, torch.stack(rows).diff()[:, 0], atol=1e-4)


@pytest.fixture(scope="module", params=["omenn", "integrated_gradients", "chefer"])
def plain_explanations(request, load):
    """A method's name, and its explanations in no special context."""
    return request.param, attriflow.explain(load("gpt2", head=True), TEXTS, method=request.param)


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")])
def test_a_model_in_memory_works_in_any_context_and_is_left_as_it_was(models, load, context, plain_explanations):
    method, plain = plain_explanations
    model, tokenizer = loaded(tiny.text_folder(models, "gpt2", True))
    before = copy.deepcopy(model.train())
    with context():
        in_memory = attriflow.explain(attriflow.load_text_classifier(model, tokenizer=tokenizer), TEXTS, method=method)
        from_files = attriflow.explain(load("gpt2", head=True), TEXTS, method=method)
    for first, second, expected in zip(in_memory, from_files, plain, strict=True):
        np.testing.assert_allclose([first.scores, second.scores], [expected.scores] * 2, atol=1e-5)
    assert model.config.to_dict() == before.config.to_dict() and all(module.training for module in model.modules())
    assert all(weight.requires_grad and weight.grad is None for weight in model.parameters())
    torch.testing.assert_close(model.state_dict(), before.state_dict(), rtol=0, atol=0)


def test_what_cannot_be_used_from_memory_is_named(models):
    model, tokenizer = loaded(tiny.text_folder(models, "bert"))
    for given, options, message in (
        (model, {}, "needs its tokenizer"),
        (model, {"tokenizer": tokenizer, "dtype": "float64"}, "never changed"),
        (model.bert, {"tokenizer": tokenizer}, "neither classifies nor generates"),
        (torch.nn.Linear(2, 2), {"tokenizer": tokenizer}, "not Linear"),
    ):
        with pytest.raises(AttriflowError, match=message):
            attriflow.load_text_classifier(given, **options)


def test_a_data_frame_gives_its_rows_and_braces_that_name_no_field_stay_text(load):
    clf, rows = (
        load(prompt='Say {"a": 1}: {premise} / {hypothesis}'),
        [{"hypothesis": b, "premise": a, "label": 1} for a, b in PAIRS],
    )
    np.testing.assert_array_equal(clf.logits(pd.DataFrame(rows)), clf.logits(PAIRS))
    assert 'Say {"a": 1}: poor / the' in clf.prompter.tokenizer.decode(clf.prompter.encode(clf.checked(rows)[1]).ids)
    with pytest.raises(AttriflowError, match="not a mapping"):
        clf.logits({"premise": ["a"], "hypothesis": ["b"]})
    with pytest.raises(AttriflowError, match="Put each chat in brackets"):
        clf.logits([{"role": "user", "content": "a"}])


def test_a_pair_of_fields_is_never_read_in_two_orders(load):
    clf = load("bert")
    np.testing.assert_array_equal(clf.logits([{"text_pair": "poor", "text": "great"}]), clf.logits([("great", "poor")]))
    with pytest.raises(AttriflowError, match="both orders"):
        clf.logits([{"a": "great", "b": "poor"}, {"b": "poor", "a": "great"}])


def test_a_special_token_in_a_text_stays_text_with_one_warning(load):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = attriflow.explain(load("bert"), ["great </s> poor", ("a </s>", "b")], method="occlusion")
    assert ["as a pair" in str(warning.message) for warning in caught] == [True] and found[0].words[1] == "</s>"


@pytest.mark.parametrize("mode", ["L", "RGB", "P", "CMYK", "1"])
def test_a_one_channel_cnn_takes_any_image_mode_from_a_folder_or_from_memory(tmp_path, mode):
    model = tiny.like_trained(timm.create_model("test_resnet", num_classes=3, in_chans=1))
    model.pretrained_cfg |= {"input_size": (1, 32, 32), "num_classes": 3, "mean": (0.4,), "std": (0.3,)}
    timm.models._hub.save_for_hf(model, tmp_path, model_args={"in_chans": 1}, safe_serialization=True)
    transform, picture = (
        timm.data.create_transform(**timm.data.resolve_model_data_config(model)),
        tiny.picture(0).convert(mode),
    )
    expected = model(transform(picture.convert("RGB").convert("L"))[None]).max().item()
    for given, options in ((tmp_path, {"device": "cpu"}), (model, {}), (model, {"preprocess": transform})):
        (found,) = attriflow.explain(attriflow.load_image_classifier(given, **options), [picture])
        assert found.scores.sum() == pytest.approx(expected, abs=1e-4) and "data:image/jpeg" in found._repr_html_()


def test_a_transformers_image_model_in_memory_takes_its_processor(models):
    folder = tiny.image_folder(models, "vit")
    model, processor = (
        transformers.AutoModelForImageClassification.from_pretrained(folder),
        transformers.AutoImageProcessor.from_pretrained(folder),
    )
    expected = model(**processor(tiny.picture(1), return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(
        attriflow.load_image_classifier(model, preprocess=processor).logits([tiny.picture(1)]), expected, atol=1e-5
    )


@pytest.mark.parametrize("width", [4, 8])
def test_grad_cam_follows_its_formula_on_a_layer_with_channels_last(width):
    sizes = {
        "img_size": 64,
        "embed_dim": width,
        "depths": (1, 1),
        "num_heads": (1, 2),
        "window_size": 4,
        "num_classes": 3,
    }
    torch.manual_seed(0)  # Some weights give an empty map.
    model = tiny.like_trained(timm.models.SwinTransformer(**sizes))
    pixels = torch.randn(3, 64, 64, generator=torch.Generator().manual_seed(0))
    features = model.forward_features(pixels[None])
    (gradient,) = torch.autograd.grad(model.forward_head(features)[0, 1], features)
    expected = (features * gradient.mean((1, 2), keepdim=True)).sum(-1)[0].relu().detach()
    clf = attriflow.load_image_classifier(model, preprocess=lambda picture: pixels)
    options = {"layer": "norm", "upsampling": "nearest"}
    (found,) = attriflow.explain(clf, [Image.new("RGB", (9, 9))], method="gradcam", options=options, target=1)
    np.testing.assert_allclose(found.scores[::8, ::8], expected, atol=1e-6)
    assert expected.max() > 0
