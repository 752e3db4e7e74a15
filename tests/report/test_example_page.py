"""The example page in a browser, with scores that the tests choose."""

import json
import re
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from browser import needs_pdftoppm
from made_explanations import PASSAGES, explanation, of_picture
from scipy.stats import spearmanr

from attriflow.data.records import Record
from attriflow.data.references.rationales import Rationale
from attriflow.data.text.parts import Parts
from attriflow.report import example_page
from attriflow.report.example_entries import ExplainedExample, MethodScores
from attriflow.report.example_page import ExampleRun, write_example_page

METHODS = ["A", "B", "C", "Random"]
MARKUP = "</script><!--<script><img src=x onerror=\"document.title='run'\"> {{7*7}} &amp;"


def example(name, text, scores=None, label="good", predicted="good", values=(0, 0, 0, 0), **rationales):
    """An example of one text, with a row of `scores` for each method. By default they are random."""
    count = len(text.split())
    scores = np.random.default_rng(list(name.encode())).normal(size=(4, count)) if scores is None else scores
    by_method = [None if row is None else MethodScores(np.array(row, float), signed=True) for row in scores]
    outline = explanation({"text": text}, [0] * count)
    values = np.array([values], float)
    return ExplainedExample(name, label, predicted, outline, Record(name, 0, text), rationales, by_method, values)


def photo_example(name):
    maps = np.random.default_rng(0).normal(size=(4, 56, 56))
    scores = [MethodScores(values, signed=True) for values in maps]
    return replace(example(name, "a"), outline=of_picture(np.zeros((56, 56))), record=None, scores=scores)


def run(examples, model="small", seed=0, **changes):
    heading = {"dataset": "reviews", "model": model, "seed": seed, "unit": "word"}
    heading |= {"has_classes": True, "is_judged": True}
    heading["methods"] = [{"name": name, "is_control": name == "Random"} for name in METHODS]
    heading["metrics"] = [{"name": "drop", "label": "Drop", "direction": "higher", "description": "What is lost."}]
    return ExampleRun(heading | changes, lambda: iter(examples), len(examples), seed, len(examples))


@pytest.fixture
def show(browser, tmp_path):
    def show(*runs, width=1200, **options):
        write_example_page(tmp_path, "study", runs, **options)
        browser.open(tmp_path / "examples.html", width)

    yield show
    assert browser.seen("Runtime.exceptionThrown", "Log.entryAdded") == []
    assert {event["request"]["url"][:5] for event in browser.seen("Network.requestWillBeSent")} <= {"file:", "data:"}


def listed(browser):
    return browser.each(".facts > :last-child > :last-child", "e.textContent")


def scores_shown(browser):
    return dict(browser.each("[open] .panel:has(.score) > .name", "[...e.children].map(part => part.textContent)"))


def test_the_search_and_the_filters_combine_and_survive_a_reload(browser, show):
    show(
        run([example("s1", "Great Café nearby"), example("s2", "a poor café", label="bad")]),
        run([example("l1", "great screen"), example("l2", "poor screen", label="bad", predicted="bad")], "large"),
        run([example("l3", "great battery", predicted="bad")], "large", seed=1),
    )
    assert listed(browser) == ["s1", "s2", "l1", "l2", "l3"]
    for choices, expected in [
        ({"model": "large"}, ["l1", "l2", "l3"]),
        ({"seed": "1"}, ["l3"]),
        ({"label": "bad"}, ["s2", "l2"]),
        ({"outcome": "wrong"}, ["s2", "l3"]),
        ({"outcome": "right", "label": "good", "model": "large"}, ["l1"]),
    ]:
        for name, value in choices.items():
            browser.choose(name, value)
        assert listed(browser) == expected
        browser.click("#clear")
    browser.click("[name=search]")
    browser.type("CAFE\u0301")
    assert listed(browser) == ["s1", "s2"] and browser.each("mark", "e.textContent") == ["Café", "café"]
    browser.type(" poor")
    browser.press("Enter")
    browser.reload()
    assert listed(browser) == ["s2"] and browser.each("#count", "e.innerText")[0].startswith("1 of 5 examples")


@pytest.mark.parametrize("by_magnitude", [False, True])
def test_disagreement_is_spearmans_correlation_of_the_chosen_or_the_worst_pair(browser, show, by_magnitude):
    examples = [example(f"e{n}", "word " * 30, predicted=["good", "bad"][n % 2]) for n in range(12)]
    examples.insert(0, example("equal", "a b c", [[1, 1, 1], [1, 2, 3], None, [3, 2, 1]], predicted="bad"))
    show(run(examples), by_magnitude=by_magnitude)

    def correlation(shown, pair):
        first, second = (shown.scores[number].values for number in pair)
        return spearmanr(abs(first), abs(second))[0] if by_magnitude else spearmanr(first, second)[0]

    browser.choose("outcome", "wrong")
    browser.choose("sort", "disagreement")
    wrong = examples[2::2]
    worst = sorted(
        min((correlation(shown, pair), shown.id, pair) for pair in combinations(range(3), 2)) for shown in wrong
    )
    assert listed(browser) == [name for _, name, _ in worst] + ["equal"]
    value, _, pair = worst[0]
    names = [METHODS[number] for number in pair]
    sentence = f"{' and '.join(names)}, rank correlation: {value:.3g}".replace("-", "\u2212")
    assert browser.each(".sorted-by", "e.textContent")[0] == sentence
    assert list(scores_shown(browser))[:2] == names

    for name, value in {"first": "Random", "second": "A", "order": "reversed"}.items():
        browser.choose(name, value)
    best_first = sorted(wrong, key=lambda shown: -correlation(shown, (0, 3)))
    assert listed(browser) == [shown.id for shown in best_first] + ["equal"]


def test_a_metric_sorts_by_one_method_or_the_mean_without_controls(browser, show):
    values = {"none": [np.nan] * 4, "x": [1, 1, 1, 100], "y": [0, 9, np.nan, 0], "z": [2, 2, 2, 0]}
    show(run([example(name, "a b", values=row) for name, row in values.items()]))
    browser.choose("sort", "metric:drop")
    assert listed(browser) == ["x", "z", "y", "none"]
    assert browser.each(".sorted-by", "e.textContent")[2] == "Drop, mean of the methods: 4.5"
    browser.choose("method", "A")
    browser.choose("order", "reversed")
    assert listed(browser) == ["z", "x", "y", "none"]
    assert browser.each("[open] .values td", "e.textContent") == ["2", "2", "2", "0"]


def test_a_tap_and_the_keys_give_each_methods_score_beside_the_references(browser, show):
    references = {
        "people": Rationale(marked=[(2, 6)]),
        "llm": Rationale(ranked=["phone"]),
        "grades": Rationale(graded=[(2, 6, 0.5)]),
        "bayes": Rationale(weights={"good": [0.25, 9]}),
    }
    scores = [[1, 2, 3], [-4, 1.5e-6, 0], None, [250, -125, 0]]
    show(run([example("first", "a"), example("second", "😀 good phone.", scores, **references)]))
    browser.click("summary")
    browser.press("Tab", "Enter", "Tab", "ArrowRight", "ArrowRight")
    at_good = {"Reference: people": "marked", "Reference: llm": "not marked", "Reference: grades": "+0.5"}
    at_good |= {"Reference: bayes": "+0.25", "A": "+2", "B": "+1.5e-6", "C": "", "Random (control)": "\u2212125"}
    assert scores_shown(browser) == at_good
    assert browser.each("[open] .unit.marked", "e.textContent") == ["good", "phone."]
    browser.tap("[open] .unit", 2)
    assert browser.each("[open] .chosen", "e.textContent") == ["phone."] * 7 and scores_shown(browser)["A"] == "+3"


def test_more_examples_are_listed_on_request(browser, show):
    show(run([example(str(number), "a b") for number in range(30)]))
    assert len(listed(browser)) == 25
    browser.click("#more")
    assert listed(browser) == list(map(str, range(30))) and browser.each("#more", "e.hidden") == [True]


def test_users_text_stays_text_and_can_be_searched_for(browser, show):
    hostile = example(MARKUP, MARKUP, label=MARKUP, **{MARKUP: Rationale(ranked=[MARKUP, MARKUP])})
    show(run([example("plain", "a b"), hostile], model=MARKUP, dataset=MARKUP), notices=[MARKUP])
    browser.click("[name=search]")
    browser.type("</script><!--")
    assert listed(browser) == [MARKUP] and browser.each(".text", "e.textContent") == [MARKUP] * 5
    assert browser.value("[document.images.length, document.scripts.length, document.title == 'run']") == [0, 2, False]


def test_hebrew_runs_from_the_right_and_a_long_text_fits_a_phone(browser, show):
    long = example("n" * 200, "x" * 300 + " word" * 400, label="y" * 200)
    show(run([example("hebrew", "שלום New York עולם"), long], model="m" * 200), width=340)
    first, new, york, last = browser.each(".unit", "e.getBoundingClientRect().left")[:4]
    assert last < new < york < first
    browser.click(".unit")
    browser.press("ArrowLeft")
    assert browser.each(".chosen", "e.textContent")[0] == "New"
    browser.click(".example > summary", 1)
    browser.click(".long .unit", 400)
    assert browser.value("document.documentElement.scrollWidth") <= 340
    tops = browser.each(".long .texts", "e.scrollTop")
    assert tops[0] > 0 and len(set(tops)) == 1


def test_passages_are_shown_once_with_every_methods_score(browser, show):
    texts = {"context": "Paris is big.\n\nRome is old.", "question": "Which is old?"}
    outline = explanation(texts, [0, 0], PASSAGES, fixed=["question"], response="Rome")
    record = Record.of("q", 0, Parts("fields", tuple(texts), tuple(texts.values())))
    shown = example("q", "a b", [[1, 2], [3, -4], None, [5, 6]], evidence=Rationale(marked=[(15, 19)]))
    show(run([replace(shown, outline=outline, record=record)], unit="passage", has_classes=False))
    assert browser.each(".view .text", "e.textContent") == ["Which is old?", "Rome", "Paris is big.", "Rome is old."]
    assert browser.each(".chip .score", "e.textContent")[5:] == ["marked", "+2", "\u22124", "no score", "+6"]


def test_the_unread_end_of_a_text_can_be_searched_for_whatever_the_prompt_calls_the_text(browser, show):
    text = "good\nphone but a hidden flaw"
    outline = explanation({"review": text}, [0, 0], read={"review": 10}, details={"truncated": {"words_cut": 4}})
    shown = example("cut", "a b", people=Rationale(marked=[(5, 10)]))
    show(run([example("other", "a b"), replace(shown, outline=outline, record=Record("cut", 0, text))]))
    browser.click("[name=search]")
    browser.type("flaw")
    assert listed(browser) == ["cut"] and browser.each(".unit.marked", "e.textContent") == ["phone"]
    assert browser.each(".view .text", "e.textContent") == ["good\nphone"] * 5 + [text]


def test_a_photo_has_regions_with_their_sums_and_pixels_on_request(browser, show):
    shown = photo_example("cat")
    show(run([shown]))
    browser.click(".unit", 1)
    browser.press("ArrowDown")
    expected = shown.scores[0].values[4:8, 4:8].sum()
    assert float(browser.each(".score", "e.textContent")[0].replace("\u2212", "-")) == pytest.approx(expected, rel=6e-3)
    assert browser.each(".pixels", "e.checkVisibility()") == [False] * 4
    browser.click(".switch")
    assert browser.each(".pixels", "e.checkVisibility() && e.naturalWidth") == [56] * 4


@needs_pdftoppm
def test_print_keeps_the_colours_the_whole_text_and_the_choices(browser, show, tmp_path):
    scores = np.zeros((4, 300))
    scores[:, -2:] = 2, -1
    show(run([example("long", "word " * 300, scores, predicted="bad")]))
    browser.choose("outcome", "wrong")
    assert (162, 198, 242) in browser.printed_colours(tmp_path)  # The last word's: half-way from white to blue.
    browser.call("Emulation.setEmulatedMedia", media="print")
    assert "Predictions: Only wrong ones." in browser.each("#count", "e.innerText")[0]


def written(folder, runs):
    """Write the page. Returns its text, and the entries that it holds for each model and seed."""
    write_example_page(folder, "study", runs)
    page = (folder / "examples.html").read_text()
    assert len(page.encode()) <= example_page.MOST_BYTES
    blocks = map(json.loads, re.findall('class="run">(.*?)</script>', page))
    return page, {(heading["model"], heading["seed"]): entries for heading, entries in blocks}


def test_a_full_page_keeps_every_models_first_seed_and_says_what_it_lacks(tmp_path, monkeypatch):
    examples = [example(str(number), "mot " * 200 + "é" * 500) for number in range(10)]
    runs = [run(examples, model, seed) for model in ("small", "large") for seed in range(4)]
    assert "left-out" not in written(tmp_path, runs)[0]
    monkeypatch.setattr(example_page, "MOST_BYTES", 260_000)
    page, entries = written(tmp_path, runs)
    assert list(entries) == [("small", 0), ("small", 1), ("large", 0), ("large", 1)]
    assert len(entries["small", 0]) == len(entries["large", 0]) == 10
    kept = len(entries["large", 1])
    assert f"large on reviews: Seed 1 has only the first {kept} of 10 examples. The seeds 2, 3 are left out." in page


def test_maps_of_single_pixels_make_room_for_further_photos(tmp_path, monkeypatch):
    monkeypatch.setattr(example_page, "MOST_BYTES", 300_000)
    page, entries = written(tmp_path, [run([photo_example(str(number)) for number in range(20)])])
    has_pixels = ["pixels" in entry["methods"][0] for entry in entries["small", 0]]
    assert len(has_pixels) == 20 and 4 <= sum(has_pixels) < 20
    assert f"only the first {sum(has_pixels)} have maps of single pixels" in page
