import io

from rich.console import Console

from results.run_folders import TWO_ROOMS, results_of, scored, unequal_tasks
from sidelong.report.page import build_report
from sidelong.report.selection import MOST_VARIANTS, shown_variants
from sidelong.report.summary import brief_table, print_summary
from sidelong.report.tables import run_tables
from support import DIGITS, EMPTY, UNLOCK

RATES = {"sweep": {"ppo.lr": [0.1, 0.2]}}


def printed(results):
    out = Console(file=io.StringIO(), markup=False, soft_wrap=True)
    print_summary(results, out, None)
    return out.file.getvalue()


def tables(results):
    return {table.name: table.rows for table in run_tables(results)}


def test_the_summary_says_best_only_of_a_winner_on_validation():
    def tested(trial, number):
        return {"scores": scored(trial, trial.swept["ppo.lr"])}

    def validated(trial, number):
        return {"validation": scored(trial, trial.swept["ppo.lr"])}

    on_test = printed(results_of(TWO_ROOMS | RATES, tested))
    assert "best" not in on_test.lower()
    assert "Default: ppo.lr=0.1 (the first variant, as test scores choose nothing" in on_test
    assert "Best:    ppo.lr=0.2 (the highest validation" in printed(results_of(TWO_ROOMS | RATES, validated))


def test_a_failed_compilation_is_said_once_in_the_summary_and_in_the_report():
    results = results_of(TWO_ROOMS | {"tasks": [EMPTY], "seeds": 2}, lambda *_: {"not_compiled": "no g++"})
    for text in (printed(results), build_report(results)["index.html"].decode()):
        assert text.count("Not compiled, so slower: no g++") == 1
    assert "Not compiled" not in printed(results_of(TWO_ROOMS, lambda *_: {"not_compiled": None}))


def test_a_long_sweep_shows_its_first_variants_and_the_winner_whatever_their_test_scores():
    def stage(trial, number):
        epochs = trial.swept["ppo.epochs"]
        return {"scores": scored(trial, epochs / 100), "validation": scored(trial, float(epochs == 18))}

    results = results_of(TWO_ROOMS | {"sweep": {"ppo.epochs": list(range(1, 21))}}, stage)
    assert list(shown_variants(results)) == [f"ppo.epochs={n}" for n in (*range(1, MOST_VARIANTS), 18)]
    assert "Only 16 of the 20 variants are shown" in printed(results)
    assert len(tables(results)["ranking"]) == 20


def test_tables_rank_and_pair_only_like_with_like():
    def stage(trial, number):
        rate = trial.swept["ppo.lr"]
        return {"scores": scored(trial, rate, ["oracle" if rate == 0.3 else "none"])}

    sweep = {"tasks": [[EMPTY], [UNLOCK]], "ppo.lr": [0.1, 0.2, 0.3]}
    found = tables(results_of(TWO_ROOMS | {"sweep": sweep}, stage))
    assert found["ranking"]["set of tasks"].tolist() == [1, 1, 1, 2, 2, 2]
    assert found["ranking"]["interquartile mean"].tolist() == ["0.2000", "0.1000", "0.3000"] * 2
    assert found["improvement"]["against"].tolist() == [
        "tasks=Empty-5x5, ppo.lr=0.2 (none)",
        "tasks=Unlock, ppo.lr=0.2 (none)",
    ]


def test_a_task_named_like_a_column_keeps_its_own_and_a_column_has_one_precision():
    def stage(trial, number):
        return {
            "scores": [["average", "none", 1.0], ["variant", "none", 1000 * trial.swept["ppo.lr"] - 99.5]]
        }

    tasks = [{"env": EMPTY, "name": "average"}, {"env": UNLOCK, "name": "variant"}]
    results = results_of(TWO_ROOMS | RATES | {"tasks": tasks}, stage)
    assert brief_table(results).to_numpy()[0].tolist()[:5] == ["ppo.lr=0.1", "none", 1, "1.000", "0.5"]
    assert tables(results)["metrics"]["average"].tolist() == ["0.75", "50.75"]


def test_the_summary_shows_last_accuracy_where_it_is_not_the_average():
    row = brief_table(results_of(DIGITS, unequal_tasks)).iloc[0]
    assert (row["average"], row["last accuracy"]) == ("0.750", "0.950")
