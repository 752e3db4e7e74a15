"""No unit spans two passages, and no deletion joins them."""

import pytest

from attriflow.data.text.chats import read_chat
from attriflow.data.text.passages import are_tokens, read_field
from attriflow.data.text.units import cut_into_units
from attriflow.data.text.words import keep_words


@pytest.mark.parametrize(
    ("unit", "kept", "left"),
    [("sentence", [0, 2], "Rome is old\n\nIt rains."), ("word", [0, 4, 5], "Rome\n\nis. It"), ("word", [4], "is.")],
)
def test_deleting_a_passages_first_unit_leaves_the_blank_line(unit, kept, left):
    text, items = read_field(["Rome is old", "Oslo is. It rains."], "here")
    assert keep_words(text, cut_into_units(unit, text, [], items), kept) == left


def test_a_messages_pieces_do_not_run_together():
    pieces = [{"type": "text", "text": text} for text in ("Rome is old", "Oslo is ", "cold")]
    assert read_chat([{"role": "user", "content": pieces}], "here").texts == ("Rome is old\n\nOslo is cold",)


def test_tokens_are_told_from_passages():
    assert all(map(are_tokens, [["a"], ["in", "New York City", "."], ["手机", "很", "好"]]))
    assert not any(map(are_tokens, [["a b", "c"], ["Rome", "Oslo", "It is very old."], ["手机很好用", "屏幕坏了"]]))
