import pytest
import tiny

import attriflow
from attriflow.methods.registry import METHODS


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    monkeypatch.setattr(METHODS, "_entries", dict(METHODS._entries))


def test_an_entry_point_is_loaded_by_its_name(load, tmp_path, monkeypatch):
    (tmp_path / "extra-1.dist-info").mkdir()
    (tmp_path / "extra-1.dist-info/METADATA").write_text("Name: extra\nVersion: 1\n")
    (tmp_path / "extra-1.dist-info/entry_points.txt").write_text("[attriflow.methods]\nposition = extra_method\n")
    (tmp_path / "extra_method.py").write_text(
        "import attriflow\n"
        "@attriflow.register_method('position')\n"
        "def position(clf, example, *, rng, step=1): return [step * n for n in range(len(example.words))]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    (found,) = attriflow.explain(load(), ["a b c"], method="position", options={"step": 2})
    assert found.scores.tolist() == [0, 2, 4]
    with pytest.raises(attriflow.AttriflowError, match="Did you mean 'step'"):
        attriflow.explain(load(), ["a"], method="position", options={"steps": 2})


@pytest.mark.parametrize(
    ("name", "result", "message"),
    [
        ("mine", [1.0], "one score a word"),
        ("mine", [float("nan")] * 4, "not finite"),
        ("omenn", [], "built-in"),
        ("a/b", [], "not valid"),
    ],
)
def test_a_faulty_plug_in_is_told_what_to_change(load, name, result, message):
    with pytest.raises(attriflow.AttriflowError, match=message):
        attriflow.register_method(name)(lambda clf, example, *, rng: result)
        attriflow.explain(load(), tiny.TEXTS[:1], method=name)
