"""The tokens that are explained are those of a plain loop over transformers."""

import json
import warnings

import numpy as np
import pytest
import tiny
import torch
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

import attriflow
from attriflow import AttriflowError
from attriflow.errors import AttriflowWarning

TEXT = "the phone was great"
USER = [{"role": "user", "content": TEXT}]
TURNS = "{{ bos_token }}{% for m in messages %}<|user|>{{ m.role }}\nBODY</s>\n{% endfor %}"
OPENING = "{% if add_generation_prompt %}<|user|>assistant\nAFTER{% endif %}"
CALLS = (
    "{{ m.content or '' }}"
    "{% for c in m.tool_calls or [] %}{{ c.function.name }}{{ c.function.arguments | tojson }}{% endfor %}"
)
TOOL_CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "the phone"}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}],
    },
    {"role": "tool", "tool_call_id": "1", "content": '{"say": "great"}\ntoday'},
    {"role": "assistant", "content": "quite lovely"},
]
TOKENIZERS = {
    "bytes": lambda chat=None: tiny.tokenizer("<s> $A", chat),
    "sentencepiece": tiny.sentencepiece_tokenizer,
    "legacy sentencepiece": lambda chat=None: tiny.sentencepiece_tokenizer(chat, "always"),
}
pytestmark = pytest.mark.filterwarnings("error::attriflow.errors.AttriflowWarning")


def template(body="{{ m.content }}", after=""):
    return TURNS.replace("BODY", body) + OPENING.replace("AFTER", after)


@pytest.fixture
def network():
    return tiny.text_model("llama", num_hidden_layers=2, max_position_embeddings=512).double().requires_grad_(False)


def argmax_loop(network, ids, most, ends=(2,)):
    written = []
    while len(written) < most:
        if (token := int(network(torch.tensor([ids + written])).logits[0, -1].argmax())) in ends:
            break
        written.append(token)
    return written


def value(network, ids, count):
    """The explained output for the last `count` of these tokens."""
    logits = network(torch.tensor([ids])).logits[0, -count - 1 : -1]
    return float((logits[range(count), ids[-count:]] - logits.mean(1)).sum())


def assert_explains(found, network, tokenizer, whole, count):
    """`whole` is all that the model reads and writes, with its special tokens."""
    ids = tokenizer.encode(whole, add_special_tokens=not whole.startswith("<s>"))
    assert found.scores.sum() + found.rest == pytest.approx(value(network, ids, count), abs=1e-5)


def assert_explains_last_turn(found, network, tokenizer, chat, **settings):
    opening = tokenizer.apply_chat_template(chat[:-1], add_generation_prompt=True, **settings)["input_ids"]
    whole = tokenizer.apply_chat_template(chat, tokenize=False, **settings).removesuffix("</s>\n")
    count = len(tokenizer.encode(whole, add_special_tokens=False)) - len(opening)
    assert_explains(found, network, tokenizer, whole, count)


@pytest.mark.parametrize("file", ["generation_config.json", "config.json"])
@pytest.mark.parametrize(
    "settings",
    [
        {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1, "encoder_repetition_penalty": 3.0},
        {"do_sample": True, "temperature": 9.0, "top_k": 50, "num_return_sequences": 3},
        {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 2.0},
        {"forced_bos_token_id": 7, "forced_eos_token_id": 2, "max_length": 3, "min_length": 2},
        {"suppress_tokens": list(range(5, 300)), "begin_suppress_tokens": list(range(300, 419))},
        {"bad_words_ids": [[token] for token in range(5, 400)], "return_dict_in_generate": True, "max_time": 0.0},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_a_checkpoints_generation_settings_leave_the_response_the_argmax(tmp_path, network, file, settings):
    tokenizer = tiny.tokenizer("<s> $A")
    tiny.saved(tmp_path, network, tokenizer)
    (tmp_path / file).write_text(json.dumps(json.loads((tmp_path / file).read_text()) | settings))
    if file == "config.json":
        (tmp_path / "generation_config.json").unlink()
    lm, ids = attriflow.load_model(tmp_path, device="cpu", dtype="float64"), tokenizer.encode(TEXT)
    before = lm.model.generation_config.to_dict()
    (found,), written = attriflow.explain(lm, [TEXT], max_new_tokens=8), argmax_loop(network, ids, 8)
    assert found.response == tokenizer.decode(written) and found.details["response_cut"]
    assert found.output == pytest.approx(value(network, ids + written, 8), abs=1e-5)
    assert lm.model.generation_config.to_dict() == before


@pytest.mark.parametrize("named_by", ["settings", "tokenizer", "template", "stop string"])
def test_a_response_ends_where_the_model_ends_its_turn(network, named_by):
    tokenizer = tiny.tokenizer(
        "<s> $A", "{{ messages[0].content }}{% if messages[1] %}{{ messages[1].content }}{% endif %}"
    )
    ids = tokenizer.encode(tiny.TEXTS[2], add_special_tokens=False)
    written = argmax_loop(network, ids, 3)
    assert written[2] not in ids + written[:2]
    # The model now writes this token where it wrote its third.
    end = tokenizer.convert_tokens_to_ids("Ġsuperb" if named_by == "stop string" else "<|bot|>")
    for table in (network.lm_head.weight, network.model.embed_tokens.weight):
        table[[end, written[2]]] = table[[written[2], end]]
    if named_by == "settings":
        network.generation_config.eos_token_id = [2, end]
    elif named_by == "tokenizer":
        tokenizer.eos_token = "<|bot|>"
    elif named_by == "template":
        tokenizer.chat_template = tokenizer.chat_template.replace("{% endif %}", "<|bot|>\n{% endif %}")
    else:
        network.generation_config.stop_strings = ["superb"]
    expected = argmax_loop(network, ids, 3, ends=() if named_by == "stop string" else (end,))
    for most in (3, 9):
        (found,) = attriflow.explain(
            attriflow.load_model(network, tokenizer=tokenizer), tiny.TEXTS[2:3], max_new_tokens=most
        )
        assert found.response == tokenizer.decode(expected) and not found.details["response_cut"]
        assert found.output == pytest.approx(value(network, ids + expected, len(expected)), abs=1e-5)


def scripted(network, ids):
    """Make the model write these tokens, one for each call."""
    waiting = list(ids)

    def write(module, inputs, output):
        if waiting:
            output.logits[:, -1, waiting.pop(0)] += 1e3

    network.register_forward_hook(write)


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("response", [" great<|bot|> poor", "\n好吃 👍 great", " the  phone ."])
def test_every_generated_token_can_be_seen_in_the_response_and_in_one_of_its_parts(network, kind, response):
    tokenizer, prompt = TOKENIZERS[kind](), "great 👍\n"
    ids = tokenizer.encode(prompt + response)[len(tokenizer.encode(prompt)) :]
    lm = attriflow.load_model(network, tokenizer=tokenizer)
    with lm.ready():
        scripted(network, [*ids, 2])
        written = lm.respond(prompt)
    expected = tokenizer.decode(tokenizer.encode(prompt) + ids).partition(prompt)[2]
    assert written.text == expected and list(written.ids) == ids
    assert list(written.offsets) == sorted(written.offsets) and written.offsets[-1][1] == len(expected)
    assert all(start < end for start, end in written.offsets)


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize(
    ("prompt", "text", "response"),
    [
        ("Review: {text}\nSentiment: ", TEXT, "poor phone"),
        ("Review: {text}\nSentiment:", TEXT, " poor phone"),
        (None, f"{TEXT} ", "poor phone"),
        ("Review: {text}\n", TEXT, "poor phone"),
    ],
)
def test_a_response_has_the_tokens_of_the_joined_text(network, kind, prompt, text, response):
    tokenizer, stem = TOKENIZERS[kind](), (prompt or "{text}").format(text=text)
    lm = attriflow.load_model(network, tokenizer=tokenizer, prompt=prompt)
    count = len(tokenizer.encode(stem + response)) - len(tokenizer.encode(stem.rstrip(" ")))
    (found,) = attriflow.explain(lm, [text], response=response, split="word")
    assert_explains(found, network, tokenizer, stem + response, count)
    assert [response[slice(*part.details["span"])] for part in found.parts] == ["poor", "phone"]
    (found,) = attriflow.explain(lm, [text], response=response, method="occlusion")
    without = tokenizer.encode(stem.replace("the ", "") + response)
    assert found.output - found.scores[0] == pytest.approx(value(network, without, count), abs=1e-5)


@pytest.mark.parametrize("kind", TOKENIZERS)
def test_labels_after_a_closing_space_have_the_tokens_of_the_joined_text(network, kind):
    tokenizer = TOKENIZERS[kind]()
    clf = attriflow.load_model(network, tokenizer=tokenizer, prompt="{text} Sentiment: ", labels=["poor", "great"])
    poor, great = (tokenizer.encode(f"{TEXT} Sentiment: {label}") for label in clf.labels)
    expected = network(torch.tensor([poor[:-1]])).logits[0, -1, [poor[-1], great[-1]]]
    np.testing.assert_allclose(clf.logits([TEXT])[0], expected, atol=1e-6)


def without_special(tokenizer, token):
    """The tokenizer as it would be if it had never heard of this token."""
    stored = json.loads(tokenizer.backend_tokenizer.to_str())
    stored["added_tokens"] = [one for one in stored["added_tokens"] if one["content"] != token]
    return PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(stored)))


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("text", ["great <pad> poor", "<pad>", "the<pad>phone <pad>\n"])
@pytest.mark.parametrize(("prompt", "chat"), [("Review: {text} and", None), ("{text}", None), ("{text}", tiny.CHAT)])
def test_a_special_token_in_a_text_changes_no_token_around_it(network, kind, text, prompt, chat):
    tokenizer, whole = TOKENIZERS[kind](chat), prompt.format(text=text)
    if chat:
        whole = tokenizer.apply_chat_template(
            [{"role": "user", "content": whole}], None, None, None, True, tokenize=False
        )
    lm = attriflow.load_model(network, tokenizer=tokenizer, prompt=prompt)
    assert lm.encode(text).ids == without_special(tokenizer, "<pad>").encode(whole, add_special_tokens=not chat)
    with pytest.warns(AttriflowWarning, match="plain text"):
        assert attriflow.explain(lm, [text], response=" poor")[0].words == text.split()


def test_a_special_token_that_is_also_a_piece_of_the_vocabulary_stays_text():
    tokenizer, text = tiny.unigram_tokenizer(), "great</s> poor"
    lm = attriflow.load_model(tiny.network("ForSeq2SeqLM", "t5", eos_token_id=1), tokenizer=tokenizer)
    clf = attriflow.load_model(tiny.text_model("bert"), tokenizer=tokenizer)
    spelled = ["▁great", *"</s>", "▁poor", "</s>"]
    assert tokenizer.convert_ids_to_tokens(lm.encode(text).ids) == spelled
    assert tokenizer.convert_ids_to_tokens(clf.encode(clf.fitted((text, text), "")).ids) == spelled * 2


def test_an_end_of_the_turn_in_a_response_is_text_and_adds_no_space(network):
    tokenizer = tiny.sentencepiece_tokenizer()
    lm = attriflow.load_model(network, tokenizer=tokenizer)
    with pytest.warns(AttriflowWarning, match="plain text"):
        (found,) = attriflow.explain(lm, [TEXT], response=" poor</s>")
    assert_explains(found, network, without_special(tokenizer, "</s>"), f"{TEXT} poor</s>", 5)


def test_a_template_that_prints_the_date_prints_a_fixed_one(network):
    tokenizer = tiny.tokenizer("<s> $A", "\n{{ strftime_now('%-d %B %Y, %H:%M:%S.%f') }}" + tiny.CHAT)
    ids = attriflow.load_model(network, tokenizer=tokenizer).encode(TEXT).ids
    assert tokenizer.decode(ids).startswith("\n26 July 2024, 00:00:00.000000")


@pytest.mark.parametrize(
    ("opened", "closed"),
    [
        ("<think>\n", "\n</think>\n\n"),
        ("<think>", "</think>"),
        ("[THINK]", "[/THINK]"),
        ("<think>\n\n</think>\n\n", ""),
    ],
)
def test_labels_are_read_after_a_reasoning_block_that_the_template_opens(network, opened, closed):
    tokenizer = tiny.tokenizer("<s> $A", template(after=opened))
    clf = attriflow.load_model(network, tokenizer=tokenizer, prompt="{text}", labels=["poor", "great"])
    whole = tokenizer.apply_chat_template(USER, add_generation_prompt=True, tokenize=False) + closed
    logits = network(torch.tensor([tokenizer.encode(whole, add_special_tokens=False)])).logits[0, -1]
    np.testing.assert_allclose(clf.logits([TEXT])[0], logits[clf.label_ids], atol=1e-6)


@pytest.mark.parametrize("opened", ["<|begin_of_thought|>\n", "<|channel|>analysis<|message|>", "◁think▷"])
def test_a_reasoning_block_that_we_cannot_close_gets_a_warning(network, opened):
    tokenizer = tiny.tokenizer("<s> $A", template(after=opened))
    with pytest.warns(AttriflowWarning, match="begins to reason"):
        attriflow.load_model(network, tokenizer=tokenizer, prompt="{text}", labels=["poor", "great"])


def test_a_given_response_is_checked_against_a_reasoning_block_that_the_template_opens(network):
    tokenizer = tiny.tokenizer("<s> $A", template("{{ m.content.split('</think>')[-1] }}", "<think>\n"))
    lm, response = attriflow.load_model(network, tokenizer=tokenizer), "the screen</think>poor"
    for given, message in (("poor", "begin it with </think>"), (f"<think>{response}", "reads it twice")):
        with pytest.warns(AttriflowWarning, match=message):
            attriflow.explain(lm, [TEXT], response=given)
    (found,) = attriflow.explain(lm, [[*USER, {"role": "assistant", "content": f"<think>\n{response}"}]])
    assert found.response == response
    assert found.output == pytest.approx(attriflow.explain(lm, [TEXT], response=response)[0].output)


@pytest.mark.parametrize("answer", [{"content": "poor"}, {"content": "poor", "reasoning_content": "the screen"}])
def test_a_template_with_the_choice_is_asked_for_reasoning_only_if_the_last_turn_has_some(network, answer):
    body = "{% if m.role == 'assistant' %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    tokenizer = tiny.tokenizer("<s> $A", template(body, "{% if enable_thinking is false %}<think></think>{% endif %}"))
    chat = [*USER, {"role": "assistant", **answer}]
    (found,) = attriflow.explain(attriflow.load_model(network, tokenizer=tokenizer), [chat])
    assert found.response == ("<think>the screen</think>poor" if len(answer) > 1 else "poor")
    assert_explains_last_turn(found, network, tokenizer, chat, enable_thinking=len(answer) > 1)


@pytest.mark.parametrize("kind", TOKENIZERS)
@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize("as_json", [False, True])
def test_a_chat_with_tools_is_the_templates_own_rendering_and_its_last_turn_the_response(
    network, kind, length, as_json
):
    body = (
        f"{{% if m.role == 'tool' %}}{{{{ m.content | tojson }}}}{{% else %}}{CALLS}{{% endif %}}" if as_json else CALLS
    )
    tokenizer, tools = TOKENIZERS[kind]("{{ tools | tojson }}" + template(body)), [{"name": "f"}]
    lm, chat = attriflow.load_model(network, tokenizer=tokenizer), TOOL_CHAT[:length]
    (found,) = attriflow.explain(lm, [{"messages": chat, "tools": tools}])
    plain = [{"role": "user", "content": "the phone"}, *chat[1:]]
    opening = tokenizer.apply_chat_template(plain[:-1], tools, add_generation_prompt=True)["input_ids"]
    whole = tokenizer.apply_chat_template(plain, tools)["input_ids"]
    whole = whole[: len(whole) - whole[::-1].index(2) - 1]
    assert found.scores.sum() + found.rest == pytest.approx(value(network, whole, len(whole) - len(opening)), abs=1e-5)
    assert found.words == ["the", "phone", '{"say":', '"great"}', "today"][: 5 if length == 4 else 2]
    (found,) = attriflow.explain(lm, [{"messages": chat, "tools": tools}], unit="token", method="random")
    assert "".join(found.words) == "thephone" + '{"say":"great"}today' * (length == 4)


def test_a_template_that_leaves_tool_calls_out_gets_a_warning(network):
    lm = attriflow.load_model(network, tokenizer=tiny.tokenizer("<s> $A", template()))
    with pytest.warns(AttriflowWarning, match="leaves out the chat's tool calls"):
        attriflow.explain(lm, [TOOL_CHAT])


def test_a_row_of_sharegpt_is_read_as_the_same_messages(network):
    tokenizer = tiny.tokenizer("<s> $A", "<s>{{ tools | tojson }}" + template(CALLS))
    call = {"name": "f", "arguments": {"a": 1}}
    turns = [("human", TEXT), ("function_call", json.dumps(call)), ("observation", ""), ("gpt", "poor")]
    row = {"conversations": [{"from": a, "value": b} for a, b in turns], "system": "quite", "tools": '[{"name": "f"}]'}
    chat = [
        {"role": "system", "content": "quite"},
        *USER,
        {"role": "assistant", "tool_calls": [{"function": call}]},
        {"role": "tool", "content": ""},
        {"role": "assistant", "content": "poor"},
    ]
    lm = attriflow.load_model(network, tokenizer=tokenizer)
    (found,) = attriflow.explain(lm, [row], unit="passage")
    assert (found.words, found.fields, found.response) == (["quite", TEXT], ["system", "user"], "poor")
    assert_explains_last_turn(found, network, tokenizer, chat, tools=[{"name": "f"}])
    with pytest.raises(AttriflowError, match="Keep one"):
        attriflow.explain(lm, [row], response="great")


def test_a_recurrent_decoder_generates_and_one_that_sees_later_tokens_is_refused(tmp_path):
    from transformers import AutoConfig, AutoModelForCausalLM

    config = AutoConfig.for_model("mamba", hidden_size=16, num_hidden_layers=1, vocab_size=420, state_size=4)
    mamba, tokenizer = AutoModelForCausalLM.from_config(config).eval(), tiny.tokenizer()
    lm = attriflow.load_model(tiny.saved(tmp_path / "mamba", mamba, tokenizer), device="cpu")
    assert lm.generate([TEXT], max_new_tokens=3) == [tokenizer.decode(argmax_loop(mamba, tokenizer.encode(TEXT), 3))]
    with warnings.catch_warnings(action="ignore"):
        bert = tiny.network("ForCausalLM", "bert")
    for given in (bert, tiny.saved(tmp_path / "bert", bert, tokenizer)):
        with pytest.raises(AttriflowError, match=r"token by token|we have no task"):
            attriflow.load_language_model(given, tokenizer=tokenizer)
