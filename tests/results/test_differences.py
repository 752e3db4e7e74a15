from attriflow.cache.differences import changed_keys, changed_values, differences

OLD = {"gone": None, "nested": {"b": 1, "a": 1, "same": [1]}, "replaced": {"x": 1}}
NEW = {"added": None, "replaced": None, "nested": {"a": 2, "b": 2, "same": [1]}}


def test_changed_keys_are_dotted_and_in_the_new_mappings_order():
    assert changed_keys(OLD, NEW) == ["added", "replaced", "nested.a", "nested.b", "gone"]
    assert changed_keys(OLD, OLD) == []


def test_the_old_mapping_can_give_the_order():
    keys = [difference.key for difference in differences(OLD, NEW, old_first=True)]
    assert keys == ["gone", "nested.b", "nested.a", "replaced", "added"]


def test_changed_values_leave_out_the_keys_that_one_mapping_lacks():
    expected = [(("nested", "b"), 1, 2), (("nested", "a"), 1, 2), (("replaced",), {"x": 1}, None)]
    assert changed_values(OLD, NEW) == expected
