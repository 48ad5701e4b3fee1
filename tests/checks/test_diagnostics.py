"""Each mistake gets its one diagnostic, at any size and in any format, and every printed fix is true."""

import math
import shlex
import subprocess
import sys
import warnings

import numpy as np
import pytest
from helpers import (
    LOSSCTL,
    bce,
    ce,
    classifier,
    cli,
    fix_values,
    log_softmax,
    problem,
    problems,
    report,
    save,
    softmax,
    write,
)

from lossctl.core.catalogue import CATALOGUE

EXAMPLES = [code for code, entry in CATALOGUE.items() if entry.wrong]


@pytest.mark.parametrize("code", EXAMPLES)
def test_the_catalogue_examples(code):
    entry = CATALOGUE[code]
    (found,) = report(*shlex.split(entry.wrong))["diagnostics"]
    assert (found["code"], found["level"]) == (code, entry.level.replace("stop", "error"))
    assert {found["code"] for found in report(*shlex.split(entry.right))["diagnostics"]} <= {
        "columns",
        "skipped",
    }
    assert_commands_are_true(found)
    page = cli("explain", code).out
    assert entry.wrong in page and entry.right in page


def assert_commands_are_true(found):
    for fix in found["fixes"]:
        if fix["args"]:
            assert report(*fix["args"])["value"] == fix["value"] is not None, fix


X, Y = classifier(240, 4, skill=5)
P, ONE_HOT = softmax(X), np.eye(4)[Y]
Z, B = X[:, 0] - 2, (Y == 0) * 1.0
S = 1 / (1 + np.exp(-Z))
PAIR, TWO = classifier(240, 2)
SEQUENCES, TOKENS = X.reshape(6, 40, 4), Y.reshape(6, 40)
IMAGES, MASKS = np.moveaxis(X.reshape(4, 6, 10, 4), 3, 1), Y.reshape(4, 6, 10)
RIGHT = ce(X, Y)
LAST_LEFT_OUT = ce(X[:-1], Y[:-1])


def ending(array, last):
    array = np.array(array, np.result_type(array, last))
    array.reshape(len(array), -1)[-1, -1] = last
    return array


# code, the command, its operands, and the value that one of the fixes must give
MISTAKES = [
    ("shape-mismatch", "ce", (X, Y[:-1]), None),
    ("shape-mismatch", "ce", (X[:-1], Y), None),
    ("shape-mismatch", "mse", (X, Z), None),
    ("shape-mismatch", "multi-margin", (IMAGES, MASKS), None),
    ("broadcast", "mse", (Z[:, None, None], B), np.mean((Z - B) ** 2)),
    ("broadcast", "l1", (X, X[:1]), None),
    ("broadcast", "kl --reduction batchmean", (log_softmax(X), P[:1]), None),
    ("broadcast", "poisson", (X, ONE_HOT[:1]), None),
    ("broadcast", "gaussian", (X, X[:1], P), None),
    ("broadcast", "cosine-embedding", (X, X[:1], 2 * B - 1), None),
    ("broadcast", "triplet-margin", (X, X[:1], P), None),
    ("extra-axis", "ce", (IMAGES, MASKS[:, None]), RIGHT),
    ("extra-axis", "ce", (X[:, None], Y), RIGHT),
    ("extra-axis", "bce", (S[:, None, None], B), bce(S, B)),
    ("class-axis", "ce", (SEQUENCES, TOKENS), RIGHT),
    ("class-axis", "nll", (log_softmax(SEQUENCES, 2), TOKENS), RIGHT),
    ("class-axis", "ce", (X.reshape(60, 4, 4), Y.reshape(60, 4)), RIGHT),
    ("class-axis", "ce", (SEQUENCES, np.eye(4)[TOKENS]), RIGHT),
    ("class-axis", "ce", (X.T, Y), RIGHT),
    ("class-axis", "ce", (X.T, ONE_HOT.T), RIGHT),
    ("class-axis", "ce", (softmax(SEQUENCES, 2), TOKENS), RIGHT),
    ("one-hot-labels", "nll", (log_softmax(X), ONE_HOT), RIGHT),
    ("index-labels", "bce-logits", (X, Y), RIGHT),
    ("index-labels", "bce", (P, Y), RIGHT),
    ("index-labels", "mse", (IMAGES, MASKS), RIGHT),
    ("one-class", "ce", (Z.reshape(6, 1, 40), B.reshape(6, 40)), bce(S, B)),
    ("flat-scores", "ce", (Z, B), bce(S, B)),
    ("flat-scores", "ce", (S, B), bce(S, B)),
    ("flat-scores", "ce --from probs", (S, B), bce(S, B)),
    ("softmax-twice", "ce", (P, Y), RIGHT),
    ("softmax-twice", "ce", (P, ONE_HOT), RIGHT),
    ("softmax-twice", "ce", (softmax(IMAGES), MASKS), RIGHT),
    ("softmax-twice", "ce", (P.round(4), Y), -np.log(P.round(4)[np.arange(240), Y]).mean()),
    ("softmax-twice", "compare", (P, Y), RIGHT),
    ("softmax-twice", "softmax", (P,), None),
    ("softmax-twice", "log-softmax", (P,), None),
    ("sigmoid-twice", "bce-logits", (S, B), bce(S, B)),
    ("sigmoid-twice", "focal", (S, B), bce(S, B)),
    ("sigmoid-twice", "soft-margin", (S, 2 * B - 1), bce(S, B)),
    ("sigmoid-twice", "sigmoid", (S,), None),
    ("sigmoid-before-softmax", "ce", (1 / (1 + np.exp(-X)), Y), None),
    ("not-log-probs", "nll", (P, Y), RIGHT),
    ("not-log-probs", "nll", (X - 20, Y), RIGHT),
    ("not-log-probs", "nll", (ending(log_softmax(X), 3), Y), None),
    ("not-log-probs", "ce --from log-probs", (IMAGES, MASKS), RIGHT),
    ("not-log-probs", "kl", (P, P), None),
    ("not-log-probs", "kl --reduction batchmean", (X - 20, P), None),
    ("not-log-probs", "kl --reduction sum --log-target", (log_softmax(X), P), 0),
    ("not-probs", "kl --reduction sum", (log_softmax(X), log_softmax(X)), 0),
    ("not-probs", "bce", (Z, B), bce(S, B)),
    ("not-probs", "bce", (ending(S, 1.0000001), B), None),
    ("not-probs", "ce --from probs", (X, Y), RIGHT),
    ("not-probs", "ce --from probs", (P * 100, Y), RIGHT),
    ("not-probs", "log", (X,), None),
    ("not-normalized", "ce --from probs", (P / 2, Y), RIGHT),
    ("not-normalized", "ce --from probs", (ending(P / 1.001, 0.5), Y), None),
    ("softmax-axis", "ce --from probs", (softmax(X, 0), Y), None),
    ("softmax-axis", "ce", (softmax(X, 0), Y), None),
    ("softmax-axis", "ce", (log_softmax(X, 0), Y), None),
    ("softmax-axis", "nll", (log_softmax(X, 0), Y), None),
    ("softmax-axis", "nll", (log_softmax(IMAGES, 3), MASKS), None),
    ("swapped", "ce", (Y, X), RIGHT),
    ("swapped", "ce", (ONE_HOT, X), RIGHT),
    ("swapped", "bce", (B, S), bce(S, B)),
    ("swapped", "bce-logits", (B, Z), bce(S, B)),
    ("sigmoid-on-two-logits", "bce-logits", (PAIR, np.eye(2)[TWO]), ce(PAIR, TWO)),
    ("one-based", "ce", (X, Y + 1), RIGHT),
    ("one-based", "nll", (log_softmax(IMAGES), MASKS + 1), RIGHT),
    ("one-based", "ce", (X[Y < 3], Y[Y < 3] + 1), ce(X[Y < 3], Y[Y < 3])),
    ("void-label", "ce", (X, ending(Y, 255)), LAST_LEFT_OUT),
    ("void-label", "ce", (IMAGES, ending(MASKS, -1)), LAST_LEFT_OUT),
    ("void-label", "ce", (X, ending(np.append(-100, Y[1:]), 255)), ce(X[1:-1], Y[1:-1])),
    ("void-label", "ce", (PAIR, ending(TWO, 255)), ce(PAIR[:-1], TWO[:-1])),
    ("mask-255", "ce", (PAIR, TWO * 255), ce(PAIR, TWO)),
    ("mask-255", "ce --ignore-index 255", (PAIR, TWO * 255), ce(PAIR, TWO)),
    ("label-range", "ce", (X, ending(Y, 4)), None),
    ("label-range", "ce", (PAIR, 2 * TWO - 1), ce(PAIR, TWO)),
    *(("label-range", "bce", (S, labels), bce(S, B)) for labels in (2 * B - 1, B + 1, B * 255)),
    ("label-range", "soft-margin", (Z, B), bce(S, B)),
    ("label-range", "hinge-embedding", (S, B), np.where(B, S, 1 - S).mean()),
    ("label-range", "margin-ranking", (Z, S, B), np.maximum((S - Z) * (2 * B - 1), 0).mean()),
    ("label-range", "cosine-embedding", (X, X, B), 1 - B.mean()),
    ("fractional-labels", "ce", (IMAGES, MASKS / 255), None),
    ("fractional-labels", "ce", (X, ending(Y + 1, 0.5)), None),
    ("soft-labels", "ce", (X, ending(ONE_HOT, 2)), None),
    ("soft-labels", "ce", (X, 2 * ONE_HOT - 1), None),
    ("unshifted", "ce", (X, np.roll(Y, 1)), LAST_LEFT_OUT),
    ("unshifted", "ce --class-axis -1", (SEQUENCES, np.roll(TOKENS, 1, 1)), ce(SEQUENCES[:, :-1], TOKENS[:, :-1], 2)),
    ("mask-labels", "multilabel-margin", (X, ONE_HOT), bce(1 / (1 + np.exp(-X)), ONE_HOT)),
    ("negative-count", "poisson", (X, ending(ONE_HOT, -1)), None),
    ("negative-variance", "gaussian", (X, X, ending(P, -1)), None),
    ("kl-reduction", "kl", (log_softmax(X), ONE_HOT), RIGHT),
    ("all-ignored", "ce", (X, Y * 0 - 100), None),
    ("missing-value", "ce", (ending(X, np.nan), Y), LAST_LEFT_OUT),
    ("missing-value", "ce", (X, ending(Y, np.nan)), LAST_LEFT_OUT),
    ("missing-value", "ce --from probs", (ending(P, np.nan), Y), LAST_LEFT_OUT),
    ("missing-value", "bce", (S, ending(B, np.nan)), bce(S[:-1], B[:-1])),
    ("infinite-value", "ce", (ending(X, np.inf), Y), None),
    ("infinite-value", "ce", (ending(X, -np.inf), ending(ONE_HOT, 0) if Y[-1] != 3 else ONE_HOT), None),
    ("infinite-value", "mse", (ending(X, 1e200), X), None),
    ("zero-probability", "bce", (ending(S, 1 - B[-1]), B), None),
    ("zero-probability", "ce", (ending(X, -np.inf), ending(Y, 3)), None),
    ("zero-probability", "ce --label-smoothing 0.1", (ending(X, -np.inf), ending(Y, 0)), None),
    ("zero-probability", "ce --from probs", (ONE_HOT, ending(Y, (Y[-1] + 1) % 4)), None),
]  # fmt: skip
each_mistake = pytest.mark.parametrize(
    ("code", "command", "operands", "right"),
    MISTAKES,
    ids=[f"{n}-{row[0]}-{row[1]}" for n, row in enumerate(MISTAKES)],
)


def saved(operands, suffix):
    names = [f"{position}.{suffix if operand.ndim < 3 else 'npy'}" for position, operand in enumerate(operands)]
    for name, operand in zip(names, operands):
        np.save(name, operand) if name.endswith("npy") else np.savetxt(name, operand, delimiter=",")
    return names


@each_mistake
@pytest.mark.parametrize("form", ["npy", "streamed npy", "streamed csv"])
@pytest.mark.long_rows
def test_one_diagnostic_with_true_fixes(code, command, operands, right, form, request):
    if form != "npy":
        request.getfixturevalue("small_blocks")
    (found,) = problems(report(*command.split(), *saved(operands, form[-3:])))
    assert found["code"] == code
    assert right is None or any(math.isclose(value, right, abs_tol=1e-9) for value in fix_values(found))
    for fix in found["fixes"]:
        if fix["args"] and fix["value"] is not None:
            assert report(*fix["args"])["value"] == fix["value"]


@each_mistake
@pytest.mark.parametrize("suffix", ["npy", "csv"])
@pytest.mark.long_rows
def test_on_a_pipe_that_cannot_be_read_again(code, command, operands, right, suffix, small_blocks):
    first, *rest = saved(operands, suffix)
    with open(first, "rb") as file:
        (found,) = problems(report(*command.split(), "-", *rest, stdin=file.read()))
    assert found["code"] == code


def as_people_have_them(operand):
    """Whole numbers in the narrowest integer dtype, and the rest in float32."""
    if not np.isfinite(operand).all() or np.abs(operand).max() > 1e30:
        return operand
    if (operand % 1).any():
        return operand.astype(np.float32)
    return operand.astype(np.uint8 if operand.min() >= 0 else np.int32)


@each_mistake
@pytest.mark.parametrize("narrow", [False, True])
def test_every_pytorch_line_gives_its_value(code, command, operands, right, narrow):
    torch = pytest.importorskip("torch")
    operands = [as_people_have_them(operand) for operand in operands] if narrow else operands
    (found,) = problems(report(*command.split(), *saved(operands, "npy")))
    for fix in (fix for fix in found["fixes"] if fix["pytorch"] and "torchvision" not in fix["pytorch"]):
        files = [int(name[0]) for name in (fix["args"] or [])[1:] if name.endswith(".npy")]
        pred, *rest = (torch.tensor(operands[position]) for position in files or range(len(operands)))
        roles = {"gaussian": ["labels", "var"], "triplet-margin": ["positive", "negative"]}
        names = dict(zip(roles.get(command, ["other", "labels"][-len(rest) :]), rest))
        names |= dict.fromkeys(["pred", "logits", "probs", "log_probs", "anchor"], pred)
        with warnings.catch_warnings(action="ignore"):
            result = eval(fix["pytorch"], {"torch": torch, "F": torch.nn.functional, "math": math}, names)
        if fix["value"] is not None:
            tolerances = (1e-5, 1e-6) if narrow else (1e-7, 1e-12)
            np.testing.assert_allclose(result, fix["value"], *tolerances, err_msg=fix["pytorch"])


def test_weights_on_the_wrong_axis():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 3))
    args = ("bce-logits", save("x.npy", x), save("y.npy", np.ones_like(x)), "--pos-weight", "9,1,1")
    found = problem(*args)
    weights, losses = np.array([9, 1, 1]), np.logaddexp(0, -x)
    assert found["code"] == "weight-axis"
    assert fix_values(found) == pytest.approx([(losses * weights[:, None, None]).mean(), (losses * weights).mean()])
    assert "pos_weight.view(3, 1, 1)" in found["fixes"][0]["pytorch"]


def test_a_place_is_given_in_the_users_own_names(any_size):
    rows = [f"{a},{b},{label}" for (a, b), label in zip(PAIR, TWO)]
    rows[200] = "0.5,0.25,7"
    write("scores.csv", "\n".join(["p0,p1,target", *rows[:100], "", *rows[100:]]))
    assert "scores.csv line 203, column 'target' is 7" in problem("ce", "scores.csv")["message"]
    masks = MASKS.copy()
    masks[2, 3, 4] = 9
    assert "y.npy at [2, 3, 4] is 9" in problem("ce", save("x.npy", IMAGES), save("y.npy", masks))["message"]


def test_fixes_have_no_value_on_a_large_input(monkeypatch):
    monkeypatch.setattr("lossctl.core.limits.RERUN_SECONDS", 0)
    first = problem("ce", save("x.npy", P), save("y.npy", Y))["fixes"][0]
    assert (first["args"], first["value"]) == (["ce", "x.npy", "y.npy", "--from", "probs"], None)


def test_force_turns_the_error_into_a_warning():
    document = report("ce", save("x.npy", P), save("y.npy", Y), "--force")
    assert document["value"] == pytest.approx(ce(P, Y))
    assert [(found["code"], found["level"]) for found in problems(document)] == [("softmax-twice", "warning")]
    assert problem("ce", "x.npy", save("y.npy", Y + 1), "--force")["code"] == "one-based"


@pytest.mark.parametrize(
    ("code", "loss", "pred", "labels"),
    [
        ("label-dtype", "ce", X, Y.astype(np.int32)),
        ("label-dtype", "bce-logits", Z, B.astype(bool)),
        ("float16-overflow", "ce", np.zeros((70_000, 2), np.float16), np.zeros(70_000, np.int64)),
        ("sigmoid-twice", "bce-logits", S[:16] / 4, B[:16]),
    ],
)
def test_notes_show_with_the_table_and_not_in_a_pipe(code, loss, pred, labels):
    args = (loss, save("x.npy", pred), save("y.npy", labels))
    assert [(found["code"], found["level"]) for found in report(*args)["diagnostics"]] == [(code, "note")]
    assert code in cli(*args, "--steps").out
    assert cli(*args).err == ""


def test_a_column_named_as_probabilities_is_enough():
    rows = "".join(f"{p},{label}\n" for p, label in zip(S / 4, B))
    assert problem("bce-logits", stdin="probability,label\n" + rows)["code"] == "sigmoid-twice"


@pytest.mark.skipif(sys.platform == "win32", reason="commands are quoted for POSIX shells")
@pytest.mark.parametrize("name", ["it's $(a) [b].npy", "-x.npy", "tab\tand\x1b[31m.npy", "=x;.npy"])
def test_a_printed_command_can_be_pasted(name):
    save(name, P)
    printed = cli("ce", "--", name, save("y.npy", Y)).err
    command = next(line for line in printed.splitlines() if line.strip().startswith("lossctl "))
    assert "\x1b" not in printed
    pasted = subprocess.run(["bash", "-c", command.replace("lossctl", shlex.join(LOSSCTL), 1)], capture_output=True)
    assert float(pasted.stdout) == pytest.approx(RIGHT)


def test_a_negative_loss_is_no_sign_of_shifted_labels():
    logits = np.random.default_rng(0).normal(20, 1, (200, 5))
    found = report("nll", save("x.npy", logits), save("y.npy", np.arange(200) % 4 + 1), "--force")
    assert [one["code"] for one in found["diagnostics"]] == ["not-log-probs"]
