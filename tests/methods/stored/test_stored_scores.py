"""Scores made elsewhere reach the right units, and those made for anything else are refused."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import tiny
import torch
from PIL import Image

import attriflow
from attriflow.errors import AttriflowError, AttriflowWarning
from attriflow.methods.examples import ImageExample, ScoredUnits, TextExample
from attriflow.methods.registry import METHODS
from attriflow.methods.running import run_method
from attriflow.methods.stored.in_memory import as_method
from attriflow.tasks.generate import ResponseExample

pytestmark = pytest.mark.filterwarnings("ignore:.*does not say which")
TEXT = "the phone was great"
WORDS = TEXT.split()
SAMPLES = Path(__file__).parent


@pytest.fixture(scope="module")
def bert(load):
    return load("bert")


@pytest.fixture(scope="module")
def llama(load):
    return load("llama")


@pytest.fixture(scope="module")
def vit(models):
    return attriflow.load_image_classifier(tiny.image_folder(models, "vit"), device="cpu")


@pytest.fixture(scope="module")
def writer(models):
    return attriflow.load_language_model(tiny.text_folder(models, "llama"), device="cpu")


def explained(example, entry):
    example.id = "0"
    with example.clf.ready():
        return run_method(as_method("mine", [entry], ["0"]), [example], {}, 0)[0]


def aligned(clf, text, target=1, scored=None, **record):
    pieces = record.get("tokens") or record.get("words") or record["spans"]
    record.setdefault("scores", [2.0**index for index in range(len(pieces))])
    return explained(
        TextExample(clf, clf.fitted(text, ""), target, scored=scored or ScoredUnits()), record
    ).scores.tolist()


def from_path(example, path, **options):
    example.id = example.id or "a"
    method = METHODS.get("stored")
    with example.clf.ready():
        return run_method(method, [example], method.resolve_options({"path": str(path)} | options, ""), 0)[0]


def for_response(writer, text, given, response):
    with writer.ready():
        example = ResponseExample(writer, text, writer.respond(text, response, None, None, None), None, ScoredUnits())
        example.id = "0"
        return run_method(as_method("mine", given, ["0"]), [example], {}, 0)[0].scores.tolist()


@pytest.mark.parametrize("make", [tiny.tokenizer, tiny.sentencepiece_tokenizer, tiny.unigram_tokenizer])
@pytest.mark.parametrize("writing", ["vocabulary", "decoded", "cut at offsets"])
def test_a_real_tokenizers_tokens_go_to_the_words_that_its_offsets_show(bert, make, writing):
    tokenizer, text = make(), "the café’s  unbelievably\nbad 😀 phone"  # noqa: RUF001
    encoding = tokenizer(text, return_offsets_mapping=True)
    tokens = {
        "vocabulary": tokenizer.convert_ids_to_tokens(encoding.input_ids),
        "decoded": [tokenizer.decode([token]) for token in encoding.input_ids],
        "cut at offsets": [text[start:end] for start, end in encoding.offset_mapping],
    }[writing]
    scores, expected = np.random.default_rng(0).normal(size=len(tokens)), np.zeros(len(text.split()))
    for index, (start, end) in enumerate(encoding.offset_mapping):
        if text[start:end].strip() and tokens[index].strip("▁ĠĊ \n"):
            expected[len(text[:end].split()) - 1] += scores[index]
        else:
            scores[index] = 0
    np.testing.assert_allclose(aligned(bert, text, tokens=tokens, scores=scores), expected)


@pytest.mark.parametrize(
    ("text", "tokens", "expected"),
    [
        ("Café unusable!", ["[CLS]", "cafe", "un", "##usable", "!", "[SEP]", "[PAD]"], [2, 28]),
        ("a 😀a a", ["a", "[UNK]", "a"], [1, 2, 4]),
        ("😀 🙂 ok", ["[UNK]", "[UNK]", "ok"], [1, 2, 4]),
        ("<user> hi", ["<s>", "<user>", "hi", "</s>"], [2, 4]),
        ("## C# x", ["#", "#", "c", "#", "x"], [3, 12, 16]),
        ("lower it", ["low@@", "er</w>", "it</w>"], [3, 4]),
        ("aaron aa", ["a", "a", "aron ", "a", "a"], [7, 24]),
        ("юг жук", ["\ufffd", "\ufffd", " ", "\ufffd"], [3, 12]),
        ("a  b", ["▁", "a", "▁", "▁b"], [3, 12]),
        ("very good phone", ["very good", "phone"], [0.5, 0.5, 2]),
    ],
)
def test_tokens_of_each_convention_are_added_up_by_word(bert, text, tokens, expected):
    assert aligned(bert, text, tokens=tokens) == expected


@pytest.mark.parametrize("method", ["omenn", "gradient_norm"])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_built_in_methods_scores_come_back_by_word_token_and_span(request, family, method):
    clf, text = request.getfixturevalue(family), "quite unbelievably poor camera, café"
    (by_word,), (by_token,) = (attriflow.explain(clf, [text], method=method, unit=unit) for unit in ("word", "token"))
    known = {"target": by_word.target, "signed": by_word.signed}
    for record in (
        {"words": by_word.words, "scores": by_word.scores},
        {"spans": by_word.spans, "scores": by_word.scores},
        {"tokens": by_token.words, "scores": by_token.scores},
        {"spans": by_token.spans, "scores": by_token.scores},
    ):
        np.testing.assert_allclose(explained(TextExample(clf, text), record | known).scores, by_word.scores, atol=1e-6)
    again = explained(TextExample(clf, text), by_token)
    np.testing.assert_allclose(again.scores, by_word.scores, atol=1e-6)
    assert again.signed == by_word.signed


def test_the_scores_of_the_models_own_prompt_are_dropped(llama):
    text = "positive Review"  # The prompt has such words too.
    encoded = llama.encode(text)
    tokens = llama.prompter.tokenizer.convert_ids_to_tokens(encoded.ids)
    scores = np.arange(1.0, len(tokens) + 1)
    expected = TextExample(llama, text).pool(scores[encoded.start : encoded.stop])
    assert encoded.start > 1 and aligned(llama, text, tokens=tokens, scores=scores) == expected.tolist()


def test_several_texts_may_lack_the_one_that_gets_no_scores(models):
    clf = attriflow.load_text_classifier(tiny.text_folder(models, "bert"), device="cpu", prompt="{q} so {a}")
    pair, second = {"q": "was it", "a": "it was"}, ScoredUnits(fields=["a"])
    assert aligned(clf, pair, tokens=["was", "it", "so", "it", "was"]) == [1, 2, 8, 16]
    assert aligned(clf, pair, scored=second, tokens=["was", "it", "[SEP]", "it", "was"]) == [8, 16]
    assert aligned(clf, pair, scored=second, tokens=["it", "wa", "##s"]) == [1, 6]
    assert aligned(clf, pair, scored=second, spans=[[0, 3], [0, 6]], fields=["q", "a"]) == [0.8, 1.2]
    with pytest.raises(AttriflowError, match="Add 'fields'"):
        aligned(clf, pair, scored=second, spans=[[0, 6]])


def test_tokens_may_go_beyond_the_models_cut_but_not_stop_before_it(bert):
    words = ["great", "phone"] * 100
    read = len(TextExample(bert, " ".join(words)).words)
    assert read < 190
    for count in (200, read + 3):
        scores = aligned(bert, " ".join(words), tokens=[*words[:count], "[SEP]"], scores=range(count + 1))
        assert scores == list(range(read))
    with pytest.raises(AttriflowError, match="before the text does"):
        aligned(bert, " ".join(words), tokens=words[: read - 1])


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"tokens": ["the", "phone", "is", "great"]}, "'is' does not fit after 'the phone'"),
        ({"tokens": ["not", *WORDS]}, "'not' does not fit"),
        ({"tokens": [*WORDS, "not"]}, "'not' does not fit"),
        ({"tokens": ["the", "[MASK]", "was", "great"]}, "do not spell"),
        ({"tokens": ["[UNK]", "great"]}, "do not spell"),
        ({"words": WORDS, "text": "the phone was awful"}, "are for the text 'the phone was awful'"),
        ({"spans": [[0, 3], [4, 30]]}, r"\[4, 30\] does not lie in"),
        ({"spans": [[0, 1], [2, 6], [7, 11]]}, "only a part of"),
        ({"spans": [[0, 3]], "words": ["was"]}, "span of 'was' holds 'the'"),
        ({"words": WORDS, "scores": [1, 2]}, "2 scores for 4 words"),
        ({"words": WORDS, "scores": [1, float("nan"), 2, 3]}, r"score at \[1\] is nan"),
        ({"words": WORDS, "scores": [1, None, 2, 3]}, r"score at \[1\] is None"),
        ({"words": WORDS, "scores": "high"}, "array of numbers"),
        ({"words": WORDS, "target": 0}, r"for the class .* \(0\), and the model's class to explain is .* \(1\)"),
        ({"words": WORDS, "target": "neutral"}, "which the model lacks"),
        ({"words": WORDS, "id": "b"}, "no scores for the id 'a'. Its first ids are 'b'"),
        ({"words": WORDS, "id": None}, "'id' is missing"),
        ({"scores": [1, 2, 3, 4]}, "Add 'words', 'tokens' or 'spans'"),
    ],
)
def test_a_faulty_record_is_refused_with_its_file_and_line(bert, tmp_path, record, message):
    pieces = record.get("tokens") or record.get("words") or record.get("spans") or []
    (tmp_path / "s.jsonl").write_text("\n" + json.dumps({"id": "a", "scores": [1] * len(pieces)} | record))
    with pytest.raises(AttriflowError, match=message) as refusal:
        from_path(TextExample(bert, TEXT, 1), tmp_path / "s.jsonl")
    assert ("s.jsonl" if record.get("id") else "s.jsonl, line 2") in str(refusal.value)


def test_the_record_of_the_explained_class_is_taken_and_an_edit_is_read(llama, tmp_path):
    file = tmp_path / "s.json"
    records = [
        {"id": 7, "target": label.upper(), "words": WORDS, "scores": [index, 1, 2, 3]}
        for index, label in enumerate(tiny.LABELS)
    ]
    example = TextExample(llama, TEXT, 1)
    example.id = "7"
    file.write_text(json.dumps(records, indent=1), encoding="utf-16")
    assert from_path(example, file).scores[0] == 1 and not from_path(example, file).signed
    assert from_path(example, file, signed=True).signed
    file.write_text(json.dumps([*records, records[0] | {"id": 8, "scores": [-1, 0, 0, 0]}]))
    assert from_path(example, file).signed, "another example's negative score shows that the method has signs"
    file.write_text(json.dumps(records * 2))
    with pytest.raises(AttriflowError, match=r"record 4.*record 2.*same output"):
        from_path(example, file)


def test_what_cannot_be_checked_gets_a_warning(bert):
    with pytest.warns(AttriflowWarning, match="does not say which class"):
        aligned(bert, TEXT, words=WORDS)
    with pytest.warns(AttriflowWarning, match="leave out words"):
        assert aligned(bert, TEXT, spans=[[4, 9]]) == [0, 1, 0, 0]


def shap_result(values, data, names):
    return SimpleNamespace(values=values, data=data, output_names=names, base_values=None)


def test_real_shap_output_is_read_by_the_name_of_the_class(llama):
    """shap 0.51 wrote the sample for DistilBERT, by the lines in the docs."""
    negative, positive = map(json.loads, (SAMPLES / "shap.jsonl").read_text().splitlines())
    text = "The café's crème brûlée was superb 😀"
    example = TextExample(llama, text, tiny.LABELS.index("positive"))
    word_starts = [index + 1 for index, token in enumerate(positive["tokens"]) if token.endswith(" ")]
    by_word = np.add.reduceat(positive["scores"][:-1], [1, *word_starts])
    example.id = positive["id"]
    np.testing.assert_allclose(from_path(example, SAMPLES / "shap.jsonl").scores, by_word)
    columns = np.array([[positive["scores"], negative["scores"]]]).transpose(0, 2, 1)
    in_memory = shap_result(columns, (np.array(positive["tokens"], object),), ["POSITIVE", "NEGATIVE"])
    example.id = "0"
    np.testing.assert_allclose(run_method(as_method("shap", in_memory, ["0"]), [example], {}, 0)[0].scores, by_word)
    with pytest.raises(AttriflowError, match="for the class 'negative'"):
        explained(example, shap_result(columns[0, :, 1], in_memory.data[0], "NEGATIVE"))


def test_real_inseq_output_counts_only_for_its_own_response(writer):
    """Inseq 0.7 wrote the sample for DistilGPT-2, by the lines in the docs."""
    record, text = json.loads((SAMPLES / "inseq.jsonl").read_text()), "She opened the café’s door and ordered a"  # noqa: RUF001
    assert record["tokens"][3:7] == ["ĠcafÃ©", "âĢ", "Ļ", "s"]
    scores = record["scores"]
    expected = [*scores[:3], sum(scores[3:7]), *scores[7:11]]
    assert for_response(writer, text, [record], response=record["response"]) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(AttriflowError, match="are for the response"):
        for_response(writer, text, [record], response=" phone")


def test_shap_values_for_a_responses_tokens_are_added_up(writer):
    values = shap_result([np.array([[1.0, 2], [3, 4]])], (np.array(["the ", "phone"]),), [["was", "great"]])
    assert for_response(writer, "the phone", values, response=" was great") == [3, 7]
    with pytest.raises(AttriflowError, match="are for the response"):
        for_response(writer, "the phone", values, response=" was poor")


def picture_example(vit, seed=0):
    return ImageExample(vit, vit.pixels(tiny.picture(seed), ""), 2)


def test_a_coarse_map_is_enlarged_and_channels_are_added_up(vit, tmp_path):
    coarse = np.random.default_rng(0).normal(size=(4, 4)).astype(np.float32)
    smooth = np.array(Image.fromarray(coarse).resize((32, 32), Image.Resampling.BILINEAR))
    channels = np.stack([coarse - 1, np.ones((4, 4)), np.zeros((4, 4))])
    for given in (coarse, channels, channels.transpose(1, 2, 0), torch.tensor(channels[None], requires_grad=True)):
        np.testing.assert_allclose(explained(picture_example(vit), given).scores, smooth, atol=1e-5)
    example = picture_example(vit)
    example.id = "../cats/1.jpg"
    (tmp_path / "cats").mkdir()
    np.save(tmp_path / "cats/1.jpg.npy", coarse)
    assert (from_path(example, tmp_path, upsampling="nearest").scores == np.kron(coarse, np.ones((8, 8)))).all()
    (tmp_path / "targets.jsonl").write_text('{"id": "../cats/1.jpg", "target": 1}')
    with pytest.raises(AttriflowError, match=r"1\.jpg\.npy: the scores are for the class"):
        from_path(example, tmp_path)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ones((40, 40)), "after cropping"),
        (np.ones((4, 8)), "after cropping"),
        (np.ones((5, 32, 32)), "cannot tell"),
        (np.ones(16), "cannot tell"),
        (np.full((4, 4), np.inf), "no finite number"),
        (np.array([{}], object), "no array of numbers"),
    ],
)
def test_a_faulty_map_is_refused(vit, tmp_path, values, message):
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(AttriflowError, match=rf"a\.npy.*{message}"):
        from_path(picture_example(vit), tmp_path)


def test_an_explanation_of_another_picture_is_refused(vit):
    (explanation,) = attriflow.explain(vit, [tiny.picture(0)], target=2)
    assert (explained(picture_example(vit), explanation).scores == explanation.scores).all()
    with pytest.raises(AttriflowError, match="another picture"):
        explained(picture_example(vit, 1), explanation)


def test_quantus_cannot_run_stored_scores_again(vit):
    metrics = [{"metric": "quantus", "options": {"metric": "MaxSensitivity", "nr_samples": 2}}]
    with pytest.warns(AttriflowWarning, match="made elsewhere"):
        result = attriflow.evaluate(vit, [tiny.picture(0)], explanations={"mine": [np.eye(4)]}, metrics=metrics)
    has_value = result.metrics.groupby("method", observed=True)["value"].count()
    assert has_value["mine"] == 0 and has_value["random"] == 2
