import re
from dataclasses import replace

import pytest
from made_explanations import PASSAGES, explanation, retrieval

from attriflow.views import spreadsheet
from attriflow.views.colours import on_one_scale, within_fields
from attriflow.views.display import templates
from attriflow.views.layout import best_sources, fields_of
from attriflow.views.terminal import terminal_text

ORANGE, BLUE, WHITE = "#f08c32", "#468ce6", "#ffffff"


def test_a_page_scales_colours_within_each_field():
    made = explanation({"context": "a b c", "question": "d e"}, [0.01, -0.01, 0, 100, 0])
    assert within_fields(made, fields_of(made)) == [ORANGE, BLUE, WHITE, ORANGE, WHITE]
    assert on_one_scale(made) == [WHITE, WHITE, WHITE, ORANGE, WHITE]
    made.signed = False
    assert within_fields(made, fields_of(made))[:2] == [ORANGE, WHITE]


def test_a_chats_messages_share_one_scale():
    made = explanation({"user": "a b", "assistant": "c d", "user_2": "e"}, [0.001, 9, -9], PASSAGES)
    assert within_fields(made, fields_of(made)) == [WHITE, ORANGE, BLUE]


def test_the_sources_are_the_top_units_with_their_places():
    made = retrieval().parts[1]
    sources = best_sources(made, fields_of(made))
    assert [(source.excerpt, source.score) for source in sources] == made.top(3)
    assert [source.place for source in sources] == ["context #2", "question", "context #1"]


def test_a_word_is_listed_within_its_line():
    made = explanation({"text": "far away\nborn in Paris in " + "x" * 30}, [0, 0, 0, 0, 1, 0, 0])
    assert best_sources(made, fields_of(made))[0].surroundings == ("born in ", " in…")


def test_an_extracted_answer_is_marked_in_its_context_alone():
    details = {"span": (0, 8), "foil": None, "response_cut": False, "in_context": (4, 12)}
    made = explanation({"question": "in (New York)?", "context": "in (New York)."}, [0] * 6, details=details)
    made.response = "New York"
    units = re.findall('class="af-unit"[^>]*>(.*?)</span>', made._repr_html_())
    assert units == ["in", "(New", "York)?", "in", "(<b><u>New</u></b>", "<b><u>York</u></b>)."]
    assert terminal_text(made, colour=False).plain.startswith("answer: New York (")


def test_a_stored_explanation_is_shown_from_its_units():
    made = explanation({"a": "one <two>", "b": "three"}, [1, 2], fixed=["b"])
    stored = replace(made, field_texts=[], details=made.details | {"truncated": {"words_kept": 2, "words_cut": 7}})
    assert fields_of(stored) == fields_of(made) and "7 more words did not fit" in stored._repr_html_()
    in_report = re.sub("<.*?>", "", templates().get_template("parts.html").module.words(stored))
    assert " ".join(in_report.split()) == "a: one &lt;two&gt; (7 more words did not fit the model)"


def test_the_terminal_lists_each_parts_top_sources():
    assert terminal_text(retrieval(), colour=False).plain == (
        "response: Paris first. Then Rome. (m, output 6.000)\n"
        "context: \n#1 Paris is in France.[+4.00]\n#2 Rome is in Italy.[+7.00]\n#3 Oslo is cold.[-8.00]\n"
        "question: Which two?[+3.00]\n"
        "\n1. Paris first. (output 5.000)\n"
        "     +4.000  context #1: Paris is in France.\n"
        "     +2.000  question: Which two?\n"
        "     +0.000  context #3: Oslo is cold.\n"
        "\n2. Then Rome. (output 1.000)\n"
        "     +8.000  context #2: Rome is in Italy.\n"
        "     +1.000  question: Which two?\n"
        "     +0.000  context #1: Paris is in France.\n"
    )


@pytest.mark.parametrize("colour", [False, True])
def test_no_text_steers_the_terminal(colour):
    made = explanation({"\x1b[2J": "\x1b[2J\n\n[red]\x07"}, [1, 2], PASSAGES, target_label="\x9b")
    text = terminal_text(made, colour).plain
    assert not re.search("[\x07\x1b\x9b]", text) and "Top sources" in text and "#2: [red]\ufffd" in text


def test_latex_has_a_paragraph_for_each_part():
    latex = retrieval().to_latex()
    assert re.findall(r"\\textbf{(.*?)}", latex) == ["Paris first. Then Rome.", "Paris first.", "Then Rome."]
    assert latex.count(r"\par}") == 3 and latex.count("% Needs") == 1


def test_a_spreadsheet_runs_no_text_as_a_formula():
    made = explanation({"text": "=SUM(A1) -5"}, [-1, 2], target_label="@a")
    assert list(spreadsheet.rows_of(made, 1)) == [
        (1, 0, "'@a", 1.0, "text", 0, 8, "'=SUM(A1)", -1.0),
        (1, 0, "'@a", 1.0, "text", 9, 11, "-5", 2.0),
    ]
