import json
import re

import numpy as np
import pytest
from browser import needs_pdftoppm
from made_explanations import PASSAGES, explanation, in_parts, of_picture, retrieval

from attriflow.views.display import page_html

ORANGE, BLUE, WHITE = "rgb(240, 140, 50)", "rgb(70, 140, 230)", "rgb(255, 255, 255)"
MARKUP = "</script><img src=x onerror=\"document.title='run'\"> {{ 7*7 }} &amp; '|' $a$"


@pytest.fixture
def show(browser, tmp_path):
    def show(html, **size):
        (tmp_path / "page.html").write_text("".join(html), encoding="utf-8")
        browser.open(tmp_path / "page.html", **size)

    yield show
    assert browser.seen("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert {event["request"]["url"][:5] for event in browser.seen("Network.requestWillBeSent")} <= {"file:", "data:"}


def notebook(*explanations):
    return "<!doctype html><meta charset=utf-8>" + "".join(one._repr_html_() for one in explanations)


def colours(browser):
    return browser.each(".af-unit", "getComputedStyle(e).backgroundColor")


def selected(browser):
    return browser.each("[aria-checked=true]", "e.textContent")


def listed(browser):
    return browser.each(".af-choice:not([hidden]) li div", "e.textContent")


def test_a_click_on_a_part_recolours_its_sources_and_lists_the_best(browser, show):
    made = retrieval()
    show(page_html("model", [made]))
    assert selected(browser) == ["All parts"] and listed(browser) == [text for text, _ in made.top(3)]
    browser.click(".af-response .af-part", 1)
    assert colours(browser)[:3] == [WHITE, ORANGE, BLUE]
    assert listed(browser) == ["Rome is in Italy.", "Which two?", "Paris is in France."]
    assert browser.each(".af-unit", "e.title") == ["+0", "+8", "-8", "+1"]
    assert browser.each(".af-passage-score", "e.textContent") == ["+0", "+8", "-8"]
    assert browser.each(".af-scale", "e.textContent") == ["scores from -8 to +8, sum +0", "score +1"]
    browser.click(".af-response .af-part", 0)
    assert colours(browser)[0] == ORANGE and listed(browser)[0] == "Paris is in France."


def test_the_keyboard_reaches_every_part_and_its_sources(browser, show):
    show(page_html("model", [retrieval()]))
    at_first = colours(browser)
    for keys, part in [
        (["Tab", "ArrowRight"], "Paris first."),
        (["End"], "Then Rome."),
        (["ArrowLeft"], "Paris first."),
        (["Escape"], "All parts"),
    ]:
        browser.press(*keys)
        assert selected(browser) == [part] == [browser.value("document.activeElement.textContent")]
    assert colours(browser) == at_first
    browser.press("End", "Tab", "Enter")
    assert browser.each(".af-unit:focus", "e.textContent") == ["Rome is in Italy."]
    browser.press("Escape")
    assert browser.each("li:focus div", "e.textContent") == ["Rome is in Italy."]


def test_a_notebooks_outputs_leave_each_other_alone(browser, show):
    made = retrieval()
    show(notebook(made, made))
    at_first = colours(browser)
    browser.click(".af-response .af-part", 3)
    assert selected(browser) == ["All parts", "Then Rome."]
    assert colours(browser)[:4] == at_first[:4] and colours(browser)[4:7] == [WHITE, ORANGE, BLUE]
    # The classic notebook adds an output first, and then runs its script in the page's head.
    html = made._repr_html_()
    browser.value(f"document.body.insertAdjacentHTML('beforeend', {json.dumps(html)})")
    browser.value(re.search("<script>(.*)</script>", html, re.DOTALL)[1])
    browser.click(".af-response .af-part", 4)
    assert selected(browser) == ["All parts", "Then Rome.", "Paris first."]


def test_without_scripts_and_styles_the_colours_and_every_parts_sources_stay(browser, show):
    show(re.sub(r"<(script|style)>.*?</\1>", "", notebook(retrieval()), flags=re.DOTALL))
    assert colours(browser)[2] == BLUE and len(listed(browser)) == 9
    text = browser.value("document.body.innerText")
    assert re.search("“Then Rome.”\\s+\\+8 context #2\\s+Rome is in Italy", text) and "Select a part" not in text


@pytest.mark.parametrize("render", [lambda made: page_html(MARKUP, [made]), notebook])
def test_users_text_stays_text(browser, show, render):
    texts = {MARKUP: f"{MARKUP}\n\n{MARKUP} {MARKUP}", "fixed": MARKUP}
    read = {MARKUP: 2 * len(MARKUP) + 2}
    show(render(in_parts(texts, {MARKUP: [1, 2], "b.": [2, 1]}, PASSAGES, fixed=["fixed"], read=read)))
    browser.click(".af-response .af-part")
    assert selected(browser) == [MARKUP] and listed(browser) == [MARKUP] * 2
    assert browser.each(".af-unit, .af-text", "e.textContent") == [MARKUP] * 4
    assert browser.value("[document.images.length, document.scripts.length, document.title == 'run']") == [0, 1, False]


def test_paragraphs_are_kept_and_the_cut_text_can_be_opened(browser, show):
    show(page_html("model", [explanation({"text": "a b\n\nc d e f"}, [1, 2, 3, 4], read={"text": 8})]))
    assert browser.each(".af-field > .af-text", "e.innerText") == ["a b\n\nc d"]
    assert browser.each(".af-cut div", "e.checkVisibility()") == [False]
    browser.click(".af-cut summary")
    assert browser.each(".af-cut div", "e.checkVisibility() && e.innerText") == ["e f"]


@pytest.mark.parametrize(("width", "is_beside"), [(1200, True), (340, False)])
def test_the_page_fits_a_wide_and_a_narrow_window(browser, show, width, is_beside):
    unbroken = in_parts({"n" * 200: "x" * 300 + " y"}, {"z" * 200: [1, 2]})
    show(page_html("m" * 200, [retrieval(), unbroken]), width=width)
    assert browser.value("document.documentElement.scrollWidth") <= width
    output, given = browser.each(".af-output, .af-input", "e.getBoundingClientRect().toJSON()")[:2]
    assert (output["right"] <= given["left"]) == is_beside != (output["bottom"] <= given["top"])


def test_hebrew_runs_from_the_right_with_its_english_in_order(browser, show):
    texts = {"context": "שלום New York עולם"}
    show(page_html("model", [in_parts(texts, {"אחת.": [1, 2, 3, 4], "שתיים.": [4, 3, 2, 1]})]))
    first, new, york, last = browser.each(".af-unit", "e.getBoundingClientRect().left")
    assert last < new < york < first
    browser.press("Tab", "ArrowLeft")
    assert selected(browser) == ["אחת."]


def test_after_a_jump_to_a_source_the_keys_work_and_a_button_leads_back(browser, show):
    show(page_html("model", [retrieval()]), width=340, height=300)
    browser.value("addEventListener('keydown', e => { if (e.defaultPrevented) window.blocked = e.key })")
    assert browser.each(".af-back", "e.checkVisibility()") == [False]
    browser.tap("li", 2)
    assert browser.each(".af-unit:focus", "e.textContent") == ["Which two?"]
    browser.press("c", control=True)
    assert browser.each(".af-back", "e.getBoundingClientRect().bottom <= innerHeight && e.checkVisibility()") == [True]
    browser.press("Tab")
    assert browser.value("window.blocked") is None
    assert browser.value("document.activeElement.textContent") == "Back to the sources"
    browser.tap(".af-back")
    assert browser.each("li:focus div", "e.textContent") == ["Which two?"]


def test_a_tap_or_the_arrow_keys_give_a_words_score(browser, show):
    def readout():
        return browser.each("[role=status]", "e.textContent")

    show(page_html("model", [in_parts({"text": "a b c"}, {"x": [1, -2, 3], "y": [10, 20, 30]})]))
    browser.tap(".af-unit", 1)
    assert readout() == ["b +18"]
    browser.press("ArrowRight", "ArrowRight")
    assert readout() == ["c +33"]
    browser.click(".af-response .af-part")
    assert readout() == ["c +3"]


def test_a_pictures_card_shows_regions_and_a_colour_bar_and_pixels_on_request(browser, show):
    def shown():
        return browser.each("figure", "e.checkVisibility() ? e.innerText.split(/\\s+/).join(' ') : null")

    show(notebook(of_picture(np.ones((28, 28)))))
    assert shown() == ["The model's input", "Regions -4 0 +4", None, None]
    browser.click("summary")
    assert shown()[3] == "Pixels -1 0 +1"


@needs_pdftoppm
def test_a_printed_card_keeps_its_colours(browser, show, tmp_path):
    show(page_html("model", [explanation({"text": "strong faint"}, [2, -1])]))
    assert (162, 198, 242) in browser.printed_colours(tmp_path)  # Half-way from white to blue.
