"""Copies, inputs that a model was trained on, and clusters: what counts as one piece of evidence."""

import json
import random
import unicodedata
from collections import Counter, defaultdict

import pytest
import tiny

from attriflow import AttriflowError
from attriflow.data import splits
from attriflow.data.config import SPLITS, Dataset
from attriflow.data.splits import draw_split
from attriflow.errors import AttriflowWarning

COPIES, TRAINED = "that are copies of another example", "that also occur in the training data"
ONLY_TEST = ("test",)


def drawn(path, split="test", used=ONLY_TEST, **settings):
    dataset = Dataset(path=str(path), **{"test": None} | settings)
    return draw_split(dataset.origin.load().read(path, dataset), dataset, split, splits_used=used)


@pytest.fixture
def draw(tmp_path):
    def draw(rows, **settings):
        (tmp_path / "data.jsonl").write_text("".join(json.dumps({"label": "a"} | row) + "\n" for row in rows))
        labels = {} if "task" in settings else {"labels": ["a", "b"]}
        return drawn(tmp_path / "data.jsonl", **labels | settings)

    return draw


def sizes(statistics):
    return sorted(Counter(statistics["clusters"].values()).values())


def test_each_text_on_ten_rows_is_one_example(draw):
    spellings = (str, str.upper, lambda text: text.replace(" ", "\u00a0 "), lambda t: unicodedata.normalize("NFD", t))
    rows = [{"text": spellings[row % 4](f"café number {n}")} for n in range(20) for row in range(10)]
    chosen, statistics = draw(rows)
    assert sorted(int(record.text.split()[-1]) for record in chosen) == list(range(20))
    assert statistics["left_out"] == {COPIES: 180} and sizes(statistics) == [1] * 20


@pytest.mark.filterwarnings("ignore:.*different labels")
@pytest.mark.parametrize("ids", ["xxxxx", "vwxyz"])
def test_copies_vote_on_the_label_and_on_the_rationale(draw, ids):
    votes = [("b", "plot"), ("a", "slow, dull"), ("a", "dull"), ("a", "dull, slow, film"), ("b", "plot")]
    rows = [
        {"id": name, "text": "dull slow film plot", "label": label, "why": why}
        for name, (label, why) in zip(ids, votes, strict=True)
    ]
    (record,), statistics = draw(rows, columns={"rationale": "why"})
    assert (record.label, record.extra["ranked"]) == (0, ["dull", "slow"]) and statistics["left_out"].total() == 4


def test_a_tie_goes_to_the_first_row_and_scores_are_averaged(draw):
    rows = [{"text": "so bad", "label": label, "why": [0, n]} for n, label in enumerate("baab")]
    with pytest.warns(AttriflowWarning, match="copies with different labels"):
        (record,), _ = draw(rows, columns={"rationale": "why"})
    assert (record.label, record.extra["scores"]) == (1, [0, 1.5])
    assert {record.id, *record.extra["copies"]} == {"1", "4"}


def test_evidence_is_what_half_of_the_copies_mark(draw):
    rows = [{"context": ["One.", "Two.", "Six."], "question": "Which?", "facts": facts} for facts in ([2], [0, 2], [1])]
    settings = {"fields": ["context", "question"], "unit": "passage", "columns": {"evidence": "facts"}}
    (record,), _ = draw(rows, **settings)
    assert [record.text[start:end] for start, end in record.extra["marked_spans"]] == ["Six."]


def test_other_responses_share_a_cluster_unless_the_model_gives_its_own(draw):
    pairs = [("is", "are"), ("is", "are"), ("is", "were"), ("was", "are")]
    rows = [{"text": text, "right": right, "foil": foil} for text in ("A cat", "A dog") for right, foil in pairs]
    assert sizes(draw(rows, task="generate", columns={"response": "right", "foil": "foil"})[1]) == [3, 3]
    chosen, _ = draw(rows, task="generate", columns={"response": "right"}, response="generated")
    assert [sorted(record.extra["answers"]) for record in chosen] == [["is", "was"]] * 2


def test_chats_are_copies_by_their_messages(draw):
    turns = [("Why?", "So."), ("why?", "So."), ("Why?", "Thus."), ("How?", "So.")]
    rows = [
        {"chat": [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turn, strict=True)]}
        for turn in turns
    ]
    assert len(draw(rows, task="generate", columns={"messages": "chat"})[0]) == 3
    assert sizes(draw(rows, task="generate", columns={"messages": "chat"}, response="generated")[1]) == [1, 1]


@pytest.mark.parametrize("split", ["test", "validation"])
def test_texts_of_the_training_data_are_left_out_only_where_it_is_trained_on(draw, split):
    rows = [{"text": f"text {n}", "split": "train"} for n in range(40)]
    rows += [{"text": f"Text  {n}", "split": split} for n in range(10, 45)]
    rows += [{"text": "other", "split": "validation" if split == "test" else "test"}]
    chosen, statistics = draw(rows, split=split, used=SPLITS, train=1)
    assert {record.text for record in chosen} == {f"Text  {n}" for n in range(40, 45)}
    assert statistics["left_out"] == {TRAINED: 30}
    assert len(draw(rows, split=split, used=("validation", "test"))[0]) == 35


def test_a_test_split_that_is_all_trained_on_is_refused(draw):
    rows = [{"text": f"text {n}", "split": split} for n in range(20) for split in ("train", "test")]
    with pytest.raises(AttriflowError, match=f"test split .* is empty .*20 {TRAINED}"):
        draw(rows, used=SPLITS)


def test_a_group_that_the_datas_own_splits_divide_is_not_tested_on(draw):
    def rows(test_groups):
        in_split = {"train": range(5), "validation": [99], "test": test_groups}
        return [{"text": f"{split} {n}", "split": split, "by": n} for split in SPLITS for n in in_split[split]]

    chosen, statistics = draw(rows(range(4, 8)), used=SPLITS, columns={"group": "by"})
    assert {record.group for record in chosen} == {"5", "6", "7"} and statistics["left_out"].total() == 1
    with pytest.warns(AttriflowWarning, match="5 of the 5 test groups"):
        assert len(draw(rows(range(5)), used=SPLITS, columns={"group": "by"})[0]) == 5


def test_pictures_are_copies_by_their_pixels(tmp_path, monkeypatch):
    files = {"train": ["0.png", "1.png"], "val": ["9.png"], "test": ["1.bmp", "2.png", "2.bmp", "2.tif", "3.png"]}
    for split, names in files.items():
        (tmp_path / split / "cat").mkdir(parents=True)
        for name in names:
            tiny.picture(int(name[0])).save(tmp_path / split / "cat" / name)
    chosen, statistics = drawn(tmp_path, source="image_folder", used=SPLITS)
    assert sorted(record.image.stem for record in chosen) == ["2", "3"]
    assert statistics["left_out"] == {COPIES: 2, TRAINED: 1}
    monkeypatch.setattr(splits, "_PICTURES_COMPARED", 1)
    assert sorted(record.image.stem for record in drawn(tmp_path, source="image_folder", test=3)[0]) == ["1", "2", "3"]


def test_a_list_of_pictures_may_repeat_a_file_and_name_groups(tmp_path):
    for number in range(3):
        tiny.picture(number).save(tmp_path / f"{number}.png")
    (tmp_path / "labels.csv").write_text("file,label,patient\n0.png,a,p\n0.png,b,p\n0.png,b,p\n1.png,a,p\n2.png,a,q\n")
    chosen, statistics = drawn(tmp_path, source="image_folder", columns={"group": "patient"})
    assert {record.id: record.label for record in chosen} == {"0.png": 1, "1.png": 0, "2.png": 0}
    assert sizes(statistics) == [1, 2]


def test_a_model_used_as_it_is_gets_every_row_and_first_those_that_a_trained_one_gets(draw):
    rows = [{"text": f"text {n}"} for n in range(12)]
    held_out, everything = draw(rows, used=SPLITS)[0], draw(rows)[0]
    assert len(everything) == 12 and everything[:3] == held_out
    validation, test = (draw(rows, split=split, used=("validation", "test"))[0] for split in ("validation", "test"))
    assert len(validation) == 2 and sorted(record.text for record in validation + test) == sorted(
        r["text"] for r in rows
    )
    assert len(draw([row | {"split": "train"} for row in rows])[0]) == 12
    assert len(draw([row | {"split": SPLITS[n % 3]} for n, row in enumerate(rows)])[0]) == 4


@pytest.mark.parametrize("context", ["premise", "sentence1"])
@pytest.mark.parametrize(("instructions", "questions"), [(1, 1000), (3, 1000), (1, 5)])
def test_a_context_makes_a_cluster_and_an_instruction_or_a_recurring_question_does_not(
    draw, context, instructions, questions
):
    rows = [
        {
            "instruction": f"Read all this with the greatest care, in way {n % instructions}.",
            context: f"The long story number {n // 5}.",
            "ask": f"Is it {n % questions}?",
        }
        for n in range(40)
    ]
    assert sizes(draw(rows, fields=["instruction", context, "ask"])[1]) == [5] * 8


@pytest.mark.parametrize(
    ("review", "explained", "expected"),
    [("Fine {}.", ["review"], [12] * 4), ("Fine {}.", None, [1] * 48), ("A rather fine phone, {}.", None, [12] * 4)],
)
def test_a_field_with_few_values_makes_clusters_if_the_explanations_are_about_it(draw, review, explained, expected):
    rows = [{"review": review.format(n % 4), "ask": f"What would customer number {n} say of it?"} for n in range(48)]
    assert sizes(draw(rows, fields=["review", "ask"], explained_fields=explained)[1]) == expected


def test_texts_that_differ_only_in_punctuation_are_one_cluster_and_no_new_test_text(draw):
    rows = [{"text": f"text {n}{end}"} for n in range(4) for end in ("", ".", " !", "?!", "\u200e")]
    rows += [{"text": text} for text in ("2+2", "2-2", "fine :)", "fine :(")]
    assert sizes(draw(rows)[1]) == [1] * 4 + [4] * 4
    trained = [{"text": f"text {n}", "split": "train"} for n in range(9)] + [{"text": "other", "split": "validation"}]
    tested = [{"text": f'"Text {n}" .', "split": "test"} for n in range(7, 12)]
    chosen, statistics = draw(trained + tested, used=SPLITS)
    assert len(chosen) == 3 and statistics["left_out"] == {TRAINED: 2}


def test_a_field_that_all_rows_share_makes_no_cluster(draw):
    rows = [{"context": "The one rule book, which is long.", "question": f"Rule {n}?"} for n in range(9)]
    assert sizes(draw(rows, fields=["context", "question"])[1]) == [1] * 9


def test_overlapping_groups_and_passage_sets_are_joined(draw):
    passages = [["A.", "B."], ["B.", "A."], ["C.", "D."], ["E.", "F."], ["G.", "A."]]
    rows = [{"docs": docs, "question": f"Q{n}?", "by": "pqqr "[n]} for n, docs in enumerate(passages)]
    _, statistics = draw(rows, fields=["docs", "question"], unit="passage", columns={"group": "by"})
    clusters = statistics["clusters"]
    assert clusters["1"] == clusters["2"] == clusters["3"] and sizes(statistics) == [1, 1, 3]


@pytest.mark.parametrize("split", [{"split": "test"}, {}])
def test_the_draw_spreads_over_few_large_clusters(draw, split):
    groups = random.Random(0).choices(range(10), [30, *[1] * 9], k=600)
    rows = [{"text": f"text {n}", "by": group} | split for n, group in enumerate(groups)]
    assert sizes(draw(rows, columns={"group": "by"}, test=20)[1]) == [2] * 10


def partition(names_by_id):
    members = defaultdict(set)
    for example, name in names_by_id.items():
        members[name].add(example)
    return set(map(frozenset, members.values()))


def test_real_squad_is_clustered_by_article(real_data):
    path = real_data / "published/xquad/xquad.en.json"
    articles = json.loads(path.read_text())["data"]
    titles = {qa["id"]: one["title"] for one in articles for paragraph in one["paragraphs"] for qa in paragraph["qas"]}
    _, statistics = drawn(path, source="xquad", test=96)
    assert sizes(statistics) == [2] * 48
    assert partition(statistics["clusters"]) == partition({name: titles[name] for name in statistics["clusters"]})


def test_real_esnli_is_clustered_by_picture(real_data):
    clusters = drawn(real_data / "published/litex/annotations_esnli.jsonl", source="esnli")[1]["clusters"]
    pictures = partition({name: name.split("#")[0] for name in clusters})
    assert all(len({clusters[name] for name in picture}) == 1 for picture in pictures)
    assert len(pictures) - 3 < len(set(clusters.values())) <= len(pictures)


def test_imdbs_reviews_of_one_film_are_a_cluster(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split / "pos").mkdir(parents=True)
    (tmp_path / "test/urls_pos.txt").write_text("title/tt1\ntitle/tt1\ntitle/tt2\n")
    for number in range(3):
        (tmp_path / f"test/pos/{number}_9.txt").write_text(f"Review {number}")
    assert sizes(drawn(tmp_path, source="imdb")[1]) == [1, 2]
