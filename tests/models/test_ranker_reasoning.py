import tiny

from attriflow.models.ranker import Ranker

REASONS = "{% for message in messages %}{{ message.content }}{% endfor %}{{ ' Assistant: <think>\\n' }}"


def test_the_list_is_written_after_the_reasoning_block_and_not_in_it():
    tokenizer = tiny.tokenizer(chat=REASONS)
    ranker = Ranker(tiny.text_model("llama", max_position_embeddings=1024), tokenizer)
    prompt = ranker.prompt("great phone", "positive", tiny.LABELS, 4)
    assert tokenizer.decode(prompt.ids).endswith("<think>\n\n</think>\n\n")
