import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sidelong import SidelongError
from sidelong.config import reader
from sidelong.config.values import number
from sidelong.plan import spec
from support import CLEAN


def load(text):
    Path("e.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return spec.load("e.yaml")[1][0]


def meaning(text):
    return [(each.name, each.settings.model_dump()) for each in load(text).variants]


@pytest.mark.parametrize(
    "typed",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        "# 実験 — تجربة 🙂\n" + CLEAN,
        *(
            CLEAN.replace("500000", form)
            for form in (
                "5e5",
                "5E+05",
                "500_000",
                "500,000",
                "500 000",
                "500k",
                "0.5M",
                "'500000'",
                "500000.0",
                "0500000",
            )
        ),
        *(CLEAN.replace("0.001", form) for form in ("1e-3", "1.0e-3", ".001", '"0.001"')),
        CLEAN.replace("0.05", "5e-2").replace("learned", "Learned"),
        CLEAN.replace("side-tuning", "Side_Tuning")
        .replace("ppo", "PPO")
        .replace("lr", "LR")
        .replace("side.alpha", "Side.Alpha"),
        CLEAN + "description:\nevaluation:\n#  episodes: 5",
        CLEAN.replace("ppo:\n  lr", "ppo.lr"),
        CLEAN.replace("side.alpha:", "side:\n    alpha:"),
    ],
)
def test_a_file_as_people_type_it_means_the_same(typed):
    assert meaning(typed) == meaning(CLEAN)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[50,000, 1,000,000]", ["50,000", "1,000,000"]),
        ("[1,2,3]", [1, 2, 3]),
        ("[100,200]", [100, 200]),
        ("{g: 1e-3, n: 2, at: 1:30}", {"g": 0.001, "n": 2, "at": "1:30"}),
    ],
)
def test_commas_and_numbers_in_flow_style(text, value):
    assert reader.parse(text, "") == value


@given(st.integers(1, 10**11))
def test_every_spelling_of_a_count_is_read_back(count):
    assert {
        number(text)
        for text in (f"{count:,}", f"{count:_}", f"{count:.11e}", f"{count // 1000}.{count % 1000:03}k")
    } == {count}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "steps: 5", "line 8: duplicate key 'steps'"),
        (CLEAN.replace("0.05", "0,05"), "commas in this list are ambiguous"),
        (CLEAN.replace("  lr", "\tlr"), "Indent with spaces"),
        (CLEAN.replace("method: ", "method:\u00a0"), "no-break spaces"),
        ("", "expected lines of `key: value`"),
        ("a: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        ("tasks: é".encode("cp1252"), "UTF-8"),
        ("a: " + "[" * 100, "nested more than 32"),
        ("a: &a [*a]", "refers to itself"),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9)),
            "more than 20,000 values",
        ),
        ("#" * 1_000_001, "larger than the limit"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_file_that_cannot_be_read_gets_one_message_naming_file_and_cause(text, message):
    with pytest.raises(SidelongError, match=f"^e.yaml.*{re.escape(message)}"):
        load(text)
