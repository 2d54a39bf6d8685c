import pandas as pd

from sidelong.results.text import decimals_for, number, to_csv, to_latex, to_markdown


def test_names_stay_text_in_every_format():
    table = pd.DataFrame({"name": ["=SUM(A1)", "a_b & 5% | <i>"], "value": [-1.5, 2]})
    assert to_csv(table) == b"name,value\n'=SUM(A1),-1.5\na_b & 5% | <i>,2.0\n"
    assert r"a\_b \& 5% \| \<i\>" in to_markdown(table)
    assert r"a\_b \& 5\% \textbar{} \textless{}i\textgreater{}" in to_latex(table)


def test_only_a_perfect_score_is_shown_as_one():
    assert [number(value, 3) for value in (0.9958, 0.9998, 1.0, -1e-9)] == [
        "0.996",
        "0.999",
        "1.000",
        "0.000",
    ]


def test_larger_values_get_fewer_decimals():
    assert [decimals_for(values) for values in ([0.5, 1], [0.5, 9.5], [0.5, -412.0], [float("nan")])] == [
        4,
        3,
        1,
        4,
    ]
