"""A guessed word leads to a command that runs, and gives the number that was meant."""

import math
import os
import pickle
import shlex

import numpy as np
import pandas
import pytest
from helpers import by_model, ce, classifier, cli, fix_values, problem, report, save, value, write
from scipy.stats import entropy

import lossctl

X, Y = classifier(40, 3)
TEACHER = np.exp([1, 0.5, 0])
STUDENT = np.exp([0.5, 1, 1.5])


@pytest.fixture(autouse=True)
def files(in_a_scratch_folder):
    save("x.npy", X), save("y.npy", Y)
    write("a.csv", "id,pred,actual\n1,11.5,10\n2,19.5,20\n3,33,30\n4,41,40\n")
    write("b.csv", "id,pred,actual\n1,12,10\n2,22,20\n3,32,30\n4,42,40\n")


def first_fix(command):
    return problem(*shlex.split(command), status=2)["fixes"][0]["args"]


@pytest.mark.parametrize(
    ("command", "expected", "real_word"),
    [
        ("ce x.npy y.npy --fail-above 9", ce(X, Y), "--max"),
        ("ce x.npy y.npy --show-steps", ce(X, Y), "--steps"),
        ("ce x.npy y.npy --class_axis=1", ce(X, Y), "--class-axis"),
        ("ce --target y.npy --input x.npy", ce(X, Y), "the labels"),
        ("ce --pred x.npy --label y.npy", ce(X, Y), "the labels"),
        ("mae --input a.csv --y_true actual --pred-column pred", 1.5, "--label"),
        ("mae a.csv --groupby id --precision 3", 1.5, "--digits"),
        ("mean absolute error a.csv", 1.5, "l1"),
        ("bce --label 1 --pred 0.9", -math.log(0.9), "the labels"),
        ("bce --p 0.9 --y 1", -math.log(0.9), "--p for the predictions"),
        ("bce 0.9,0.2 --true 1,0", -math.log(0.72) / 2, "the labels"),
        ("bce --input 0.9 --target 2 --positive 2", -math.log(0.9), "the labels"),
        ("mse --y-true -1,2 --y-pred -3,2", 2, "the labels"),
        ("r2 --actual 3 -0.5 2 7 --predicted 2.5 0 2 8", 1 - 1.5 / 29.1875, "the labels"),
        ("recall --true 1,0,1,1,0,1 --pred 1,1,0,1,0,0", 0.5, "the labels"),
        ("accuracy --true cat dog cat --pred cat cat cat", 2 / 3, "the labels"),
        ("triplet-margin --negative 0,3 --anchor 0,0 --positive 0,5 --eps 0", 3, "an input"),
        ("cross entropy 2,1 0", math.log1p(math.exp(-1)), "ce"),
        ("log loss 0.9,0.2 1,0", -math.log(0.72) / 2, "logloss"),
        ("ce --pred 0.7,0.2,0.1 --true 1,0,0", -math.log(0.7), "--from probs"),
        ("ce --logits 0.5,-0.5 --labels 0", math.log1p(math.exp(-1)), "the labels"),
        ("kl --p 0.5,0.5 --q 0.9,0.1", entropy([0.5, 0.5], [0.9, 0.1]), "--p for the labels"),
        ("pinball 1.5,2 2.5,2 --quantile 0.9", 0.45, "--alpha"),
        ("accuracy x.npy y.npy --topk 2", np.mean(X.argmin(1) != Y), "--top"),
        ("top2 x.npy y.npy", np.mean(X.argmin(1) != Y), "accuracy --top 2"),
        ("auc 0.1,0.4,0.35,0.8 0,0,1,1 --multi-class ovr", 0.75, "always"),
        ("pr-auc 0.1,0.4,0.35,0.8 0,0,1,1", 5 / 6, "average-precision"),
        ("miou 0,1,1,0 0,1,0,0", (2 / 3 + 1 / 2) / 2, "iou --average macro"),
    ],
)
def test_a_guess_with_one_meaning_goes_on_with_a_note(command, expected, real_word):
    done = cli(*command.split(), "--json")
    assert done.json["value"] == pytest.approx(expected)
    (note,) = done.err.splitlines()
    assert note.startswith("note[usage]: took ") and real_word in note


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("ce x.npy y.npy --red=sum", 40 * ce(X, Y)),
        ("ce x.npy --labels y.npy --dim 1", ce(X, Y)),
        ("crossentrpy x.npy y.npy", ce(X, Y)),
        ("--loss ce x.npy y.npy", ce(X, Y)),
        ("explain bce --pred 0.9 --label 1", -math.log(0.9)),
        ("explain bce 0.9 1", -math.log(0.9)),
    ],
)
def test_the_first_fix_gives_the_number(command, expected):
    assert report(*first_fix(command))["value"] == pytest.approx(expected)


def test_distill_is_not_called_the_same_as_kl():
    found = problem("kl", "1,2,3", "2,1,0", "--temperature", "2", status=2)
    assert "T² times" in found["message"]
    assert report(*found["fixes"][0]["args"])["value"] == pytest.approx(4 * entropy(TEACHER, STUDENT))


def test_two_typed_lists_of_labels_get_a_note_on_their_order():
    done = cli("recall", "1,0,1,1,0,1", "1,1,0,1,0,0")
    assert float(done.out) == pytest.approx(2 / 3) and done.err.endswith("as in scikit-learn, it is 0.5\n")
    assert "it is 0.5" in report("recall", "1,0,1,1,0,1", "1,1,0,1,0,0")["diagnostics"][-1]["message"]
    for command in ("f1 1,0,1,1,0,1 1,1,0,1,0,0", "recall 0.9,0.2,0.3 1,0,1", "recall --pred 1,0,1 --true 1,1,1"):
        assert "swapped" not in cli(*command.split()).err


@pytest.mark.parametrize("before", ["", "check", "lint", "check ce", "python"])
def test_a_script_is_pointed_to_run_and_never_started(before):
    write("train.py", "open('started', 'w')")
    assert first_fix(f"{before} train.py")[:2] == ["run", "train.py"]
    assert not os.path.exists("started")


@pytest.mark.parametrize("word", ["report", "confusion", "accuracy,f1"])
def test_several_scores_lead_to_the_scorecard(word):
    write("c.csv", "label,pred\n1,1\n0,1\n1,1\n0,0\n")
    assert report(word, "c.csv")["models"][0]["scores"] == pytest.approx({"accuracy": 0.75, "f1": 0.8})


def test_a_list_of_metrics_is_never_answered_in_part():
    assert first_fix("mse,mae a.csv")[:2] == ["mse", "a.csv"]


def test_the_dice_score_is_not_taken_for_the_dice_loss():
    masks = save("p.npy", np.array([[[[0.9, 0.8], [0.1, 0.6]]]])), save("t.npy", np.array([[[1, 1], [0, 0]]]))
    assert "f1 is the Dice score" in problem("dice_score", *masks, status=2)["message"]
    assert fix_values(problem("f1", *masks)) == [pytest.approx(0.8)]
    assert "the soft Dice score is 1 minus it, 0.7727" in cli("dice", *masks).err


def test_lists_may_be_named_as_in_python():
    assert cli("precision", "y_true=[1,0,1,1]", "y_pred=[1,", "1,", "0,", "0]").out == "0.5\n"


def test_a_models_answer_is_scored_against_the_answer():
    assert value("accuracy", write("e.csv", "answer,model_answer\n" + "A,A\nB,C\nC,C\nB,B\n" * 10)) == 0.75


@pytest.mark.parametrize("files", [("y_pred.csv", "y_test.csv"), ("y_test.csv", "y_pred.csv")])
def test_the_pairing_with_the_higher_metric_is_offered_first_whichever_file_comes_first(files):
    labels = pandas.Series([3.0, 9.0, 1.0, 7.0], index=[2, 0, 3, 1], name="price")
    labels.to_csv("y_test.csv")
    pandas.Series([3.5, 8.5, 1.5, 6.5]).to_csv("y_pred.csv")
    assert fix_values(problem("r2", *files))[0] == pytest.approx(1 - 1 / 40)


@pytest.mark.parametrize("word", ["classification_report", "precision,recall,f1"])
def test_a_classification_report_has_each_classs_precision_and_recall(word):
    shown = cli(word, write("c.csv", "label,pred\n1,1\n0,1\n1,1\n0,0\n")).out
    assert ["1", "2", "1", "0", "0.6667", "1.0000", "0.8000"] in map(str.split, shown.splitlines())


def test_compare_with_a_metric_gives_a_line_for_each_model():
    write("m.csv", "y,a,b\n0,0.1,0.1\n0,0.4,0.2\n1,0.35,0.7\n1,0.8,0.9\n")
    assert by_model("compare", "m.csv", "--label", "y", "--pred", "a", "b", "--metric", "auc") == {"a": 0.75, "b": 1}


def test_a_metric_of_two_models_files_leads_to_a_line_for_each():
    labels = np.random.default_rng(0).integers(2, size=200)
    for name, wrong in (("1.csv", 20), ("2.csv", 50)):
        pandas.DataFrame({"label": labels, "pred": labels ^ (np.arange(200) < wrong)}).to_csv(name, index=False)
    remedy = problem("accuracy", "1.csv", "2.csv")["fixes"][0]
    assert remedy["value"] is None
    assert [group["value"] for group in report(*remedy["args"])["groups"]] == [0.9, 0.75]


@pytest.mark.parametrize(
    ("labels", "first"), [("cat,cat,dog", "dog"), ("cat,dog,dog", "cat"), ("ham,spam,spam", "spam")]
)
def test_the_likelier_positive_class_is_offered_first(labels, first):
    assert problem("precision", labels, labels)["fixes"][0]["args"][-1] == first


def test_a_column_named_like_a_folder_or_a_number_is_still_a_column():
    os.mkdir("actual")
    write("q.csv", "0.5,actual\n1,2\n3,6\n")
    assert value("mae", "q.csv", "--pred", "0.5", "--label", "actual") == 2


def test_small_conveniences():
    assert cli("softmax", "2", "-1", "0.1").out == cli("softmax", "2,-1,0.1").out != ""
    assert "average-precision" in cli("list").out
    assert cli("mape", "1,2", "2,4", "--steps").out.endswith("mape = 0.5000, or 50.00%\n")
    write("g.csv", "label,prob,g\n0,0.1,a\n1,0.8,a\n0,0.4,b\n1,0.3,b\n")
    assert "┤" in cli("auc", "g.csv", "--steps").out and "┤" not in cli("auc", "g.csv", "--by", "g").out


def test_a_word_for_another_commands_job():
    assert report(*first_fix("shapes ce 32x10 32"))["fits"]
    assert first_fix("train.py --lr 1")[:4] == ["run", "train.py", "--lr", "1"]
    models = report(*first_fix("compare a.csv b.csv"))["models"]
    assert [model["value"] for model in models] == pytest.approx([math.sqrt(12.5 / 4), 2])


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("mse 1 2 --delta 3", "only for huber"),
        ("crossentrpy x.npy y.npy --zzz", "did you mean"),
        ("cosine x.npy x.npy", "does not have cosine"),
        ("smape a.csv", "does not have smape"),
        ("auc x.npy y.npy --multi-class ovo", "against the rest"),
        ("bce --logits 0.3,0.8 --labels 1,0", "bce-logits"),
        ("mse 1 2 --no-steps", "--help"),
        ("ce x.npy y.npy --weights 1,2,3", "--sample-weight"),
        ("ce x.npy y.npy --show-steps --zzz", "no option --zzz"),
        ("zzz", "--help"),
        ("missing.csv", "there is no file"),
    ],
)
def test_an_unclear_guess_gets_a_hint_and_no_command(command, hint):
    found = problem(*command.split(), status=2)
    assert hint in found["message"] and not found["fixes"]


def test_a_list_needs_no_quotes_for_its_spaces():
    assert value("mse", "[1,", "2]", "[3,", "6]") == value("mse", "1,", "2", "3,", "6") == 10


def test_columns_of_a_pipe_are_still_columns():
    assert value("mae", "--pred", "1", "--label", "2", stdin="1,2\n3,6\n") == 2
    assert not problem("mae", "--pred", "7", "--label", "2", stdin="1,2\n3,6\n", status=2)["fixes"]


def test_kl_asks_once_for_the_direction():
    p, q = [0.5, 0.5, 0], [0.9, 0.1, 0]
    found = problem("kl", "0.5,0.5,0", "0.9,0.1,0")
    assert "direction" in found["message"]
    assert fix_values(found) == pytest.approx([entropy(p, q), entropy(q, p)])
    assert [value(*fix["args"]) for fix in found["fixes"]] == fix_values(found)


def test_kl_on_probabilities():
    q, p = np.array([[0.5, 0.5], [0.2, 0.8]]), np.array([[0.9, 0.1], [0.5, 0.5]])
    result = lossctl.compute("kl", q, p, from_="probs", reduction="batchmean", grad=True)
    assert result.value == pytest.approx(entropy(p, q, axis=1).mean())
    np.testing.assert_allclose(result.grad, -p / q / 2)
    assert problem("kl", "0.9,0.9", "0.5,0.5", "--from", "probs", "--reduction", "sum")["code"] == "not-normalized"


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_the_export_line_for_a_trainers_pickle_runs(protocol):
    torch = pytest.importorskip("torch")
    records = pytest.importorskip("transformers.trainer_utils")
    write("out.pkl", pickle.dumps(records.PredictionOutput(X, Y, {"test_loss": 0.5}), protocol))
    eval(export_line("out.pkl"), {"pickle": pickle, "torch": torch})
    assert value("ce", "x.pt") == pytest.approx(ce(X, Y))


def test_the_export_line_for_a_pickled_table_runs():
    pandas.read_csv("a.csv").to_pickle("table.pkl")
    eval(export_line("table.pkl"), {"pandas": pandas})
    assert value("mae", "x.csv") == 1.5


def export_line(name):
    return problem("ce", name, status=2)["message"].partition("in Python with ")[2]


def test_an_empty_pipe_never_turns_columns_into_values():
    (found,) = cli("mse", "--pred", "1,2", "--label", "3,4", "--json").json["diagnostics"]
    assert found["fixes"][0]["value"] == 4


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("f1 --tp 8 --fp 2 --fn 4", 16 / 22),
        ("precision --TP=8 --FP=2", 8 / 10),
        ("recall --fn 4 --tp 8 --fp 2", 8 / 12),
        ("accuracy --tp 8 --fp 2 --fn 4 --tn 6", 14 / 20),
    ],
)
def test_the_counts_of_a_confusion_matrix(command, expected):
    assert report(*command.split())["value"] == pytest.approx(expected)


def test_accuracy_needs_all_four_counts():
    assert cli("accuracy", "--tp", 8, "--fp", 2, "--fn", 4).status == 2


def test_the_scorecard_takes_typed_lists_behind_flags():
    found = report("confusion", "--true", "ant,bee,ant,fly", "--pred", "ant,ant,ant,fly")
    assert found["models"][0]["scores"]["accuracy"] == 3 / 4


def test_scikit_learns_name_leaves_the_order_of_typed_lists_open():
    fixes = problem("recall_score", "1,0,1,1,0,1", "1,0,0,1,1,0")["fixes"]
    assert [fix["value"] for fix in fixes] == [value(*fix["args"]) for fix in fixes] == pytest.approx([2 / 4, 2 / 3])
    assert value("accuracy_score", "1,0,1,1,0,1", "1,0,0,1,1,0") == 3 / 6


def test_a_notebook_is_not_read_as_data():
    assert "lossctl.watch()" in cli("check", write("n.ipynb", '{"cells": []}')).err


def test_files_that_may_be_separate_runs_are_not_pooled_in_silence():
    for name, first_id in (("run1", 0), ("run2", 2), ("fold1", 0), ("fold2", 2)):
        write(f"{name}.csv", f"id,pred,actual\n{first_id},1,1\n{first_id + 1},0,1\n")
    assert "--by file" in cli("accuracy", "run1.csv", "run2.csv").err
    assert value("accuracy", "fold1.csv", "fold2.csv") == 0.5
