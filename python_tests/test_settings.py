import pytest

from aet_ext._support.errors import InputError
from aet_ext.config.tables import merge, parse_override, read_preset, with_options


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("training.weight_decay=1e-3", {"training": {"weight_decay": 0.001}}),
        ("backbone.name=nin", {"backbone": {"name": "nin"}}),
        ("k = [1, 5]", {"k": [1, 5]}),
        ("preprocessing.flip=false", {"preprocessing": {"flip": False}}),
    ],
)
def test_overrides(text, expected):
    assert parse_override(text) == expected


@pytest.mark.parametrize("text", ["training.steps", "=3", "a b=1"])
def test_a_malformed_override_is_named(text):
    with pytest.raises(InputError, match="KEY=VALUE"):
        parse_override(text)


def test_another_choice_drops_the_old_one_s_options_and_another_unit_the_old_length():
    base = {
        "backbone": {"name": "small", "width": 8},
        "training": {"minutes": 10, "epochs": 5, "batch_size": 4},
    }
    assert merge(base, {"backbone": {"name": "nin"}, "training": {"steps": 3}}) == {
        "backbone": {"name": "nin"},
        "training": {"steps": 3, "batch_size": 4},
    }
    assert merge(base, {"backbone": {"name": "small"}}) == base


def test_a_file_extends_a_neighbour_but_not_itself(tmp_path):
    (tmp_path / "a.toml").write_text("\ufeffseed = 1\r\n[x]\r\ny = 2\r\n", encoding="utf-8")
    (tmp_path / "b.toml").write_text('extends = "a.toml"\n[x]\nz = 3\n')
    (tmp_path / "c.toml").write_text('extends = "c.toml"\n')
    assert read_preset(str(tmp_path / "b.toml"), tmp_path) == {"seed": 1, "x": {"y": 2, "z": 3}}
    with pytest.raises(InputError, match="extends itself"):
        read_preset("c", tmp_path)


def test_new_phases_do_not_inherit_a_length():
    assert merge({"length": 1500, "phases": [1]}, {"phases": [2]}) == {"phases": [2]}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("given", [[{"pretrained": True}, {"name": "b"}], [{"length": 5}, {"phases": [2]}]])
def test_no_option_of_a_command_line_drops_another(given, order):
    preset = {"name": "a", "width": 8} if "name" in given[1] else {"length": 1500, "phases": [1]}
    assert with_options(preset, *given[::order]) == given[0] | given[1]
