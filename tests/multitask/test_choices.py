import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

import oracles
from boxnorm import ChoiceModel, InputError, MultitaskClassifier, load, publish
from boxnorm.data.blocks import Dataset
from boxnorm.data.splits import TEST, hold_out
from choice_samples import MEAN, SPREAD, choices
from samples import related_tasks

NORMS = [
    {"norm": "trace", "lam": 1.5},
    {"norm": "box", "lam": 1.0, "k": 1.3, "a": 0.1, "b": 2.0},
    *(
        pytest.param(norm, marks=pytest.mark.slow)
        for norm in (
            {"norm": "frobenius", "lam": 1.5},
            {"norm": "elastic-net", "lam": 1.0, "gamma": 0.2},
            {"norm": "k-support", "lam": 1.0, "k": 1.6},
        )
    ),
]
SMALL, _ = choices(people=5, questions=8)
STUDY, TRUTH = choices(people=150, questions=10)
NAMES = list("abc")


def fitted(table, weights=None, **settings):
    X = table.drop(columns="chosen")
    return ChoiceModel(**settings).fit(X, table.chosen, "person", "question", weights)


@pytest.fixture(scope="module")
def model():
    return fitted(STUDY)


@pytest.mark.parametrize("norm", NORMS, ids=lambda norm: norm["norm"])
def test_the_convex_fit_matches_cvxpy(norm):
    table = SMALL.sample(frac=1, random_state=0).reset_index(drop=True)
    weights = 1 + (table.person + table.question) % 3 / 2
    own, shared = cp.Variable((5, 3)), cp.Variable(3)
    x = table[NAMES].to_numpy()
    f = cp.sum(cp.multiply(x, own[table.person.to_numpy()]), axis=1) + x @ shared
    sets = table.groupby(["person", "question"]).indices.values()
    loss = sum(weights[at[0]] * cp.log_sum_exp(f[at]) for at in sets)
    loss -= (weights * table.chosen).to_numpy() @ f
    shape = {name: value for name, value in norm.items() if name != "lam"}
    penalty, constraints = oracles.omega(own, **shape)
    optimum = oracles.minimum(loss + norm["lam"] * penalty, constraints)

    model = fitted(table, weights, **norm, standardize=False, tol=1e-7)
    assert model.objective_ == pytest.approx(optimum, rel=2e-6)
    assert model.coef_ == pytest.approx(own.value + shared.value, abs=5e-3)
    loose = fitted(table, weights, **norm, standardize=False, tol=0.03)
    assert 1 - optimum / loose.objective_ - 1e-6 <= loose.gap_ <= 0.03


@pytest.mark.parametrize("norm", NORMS[:2], ids=lambda norm: norm["norm"])
def test_many_classes_match_cvxpy(norm):
    X, _, task, _ = related_tasks(tasks=4, features=2, examples=15)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    noise = np.random.default_rng(0).gumbel(size=(60, 3))
    y = np.argmax(X @ [[1, 0, -1], [0, 1, 0]] + np.eye(3)[task % 3] + noise, axis=1)
    own, shared, x = cp.Variable((4, 9)), cp.Variable(9), np.column_stack([X, np.ones(60)])
    spans = [np.s_[3 * k : 3 * k + 3] for k in range(3)]
    f = cp.vstack([cp.sum(cp.multiply(x, own[task, s]), axis=1) + x @ shared[s] for s in spans]).T
    loss = cp.sum(cp.log_sum_exp(f, axis=1)) - cp.sum(cp.multiply(f, np.eye(3)[y]))
    penalty, constraints = oracles.omega(own, **{n: v for n, v in norm.items() if n != "lam"})
    optimum = oracles.minimum(loss + norm["lam"] * penalty, constraints)

    labels = np.array(["low", "mid", "top"])[y]
    MultitaskClassifier(**norm, tol=1e-7).fit(X, labels, task).save("model")
    model = load("model")
    assert model.objective_ == pytest.approx(optimum, rel=2e-6)
    assert model.predict_proba(X, task) == pytest.approx(softmax(f.value, axis=1), abs=2e-3)
    scores = np.einsum("ikj,ij->ik", model.coef_[task], X) + model.intercept_[task]
    assert model.decision_function(X, task) == pytest.approx(scores)
    assert model.predict(X, task).tolist() == model.classes_[scores.argmax(axis=1)].tolist()
    table = model.add_tasks(X[task == 2], labels[task == 2], 9).coefficients()
    assert table.loc[9].index.tolist() == ["low", "mid", "top"]
    assert table.loc[9].to_numpy() == pytest.approx(table.loc[2].to_numpy(), abs=2e-3)


def test_the_learnt_prior_is_near_the_true_one(model):
    assert (model.converged_, model.gap_, model.trials_) == (True, None, 0)
    worths = model.part_worths()
    assert (abs(worths.part_worth - MEAN) < 3 * worths.std_error).all()
    assert worths["std"].to_numpy() == pytest.approx(SPREAD, abs=0.35)
    own = model.part_worths(by_task=True)
    assert 0.8 < np.std((own.part_worth - TRUTH.ravel()) / own.std_error) < 1.2


def test_the_bound_and_the_chances_agree_with_sampling_from_the_prior():
    table = STUDY[STUDY.person < 30]
    model = fitted(table, standardize=False)
    learnt, rng = model._fit.model, np.random.default_rng(0)
    draws = learnt.mean + rng.standard_normal((20_000, 3)) @ learnt.roots[-1].T
    log_evidence, chances = 0.0, []
    for _, lines in table.groupby("person"):
        scores = [own[NAMES].to_numpy() @ draws.T for _, own in lines.groupby("question")]
        each = np.vstack([softmax(f, axis=0) for f in scores])
        log_likelihood = np.log(each[lines.chosen == 1]).sum(axis=0)
        log_evidence += logsumexp(log_likelihood) - np.log(len(draws))
        chances.append(each @ softmax(log_likelihood))
    assert model.objective_ == pytest.approx(-log_evidence, rel=0.01)
    ours = model.predict_proba(table.drop(columns="chosen"))
    assert np.abs(ours - np.concatenate(chances)).mean() < 0.005


def test_chances_add_up_in_any_order_and_survive_saving(model):
    table = STUDY.sample(frac=1, random_state=0)
    X = table.drop(columns="chosen")
    chances = pd.Series(model.predict_proba(X), table.index)
    assert chances.groupby([X.person, X.question]).sum().to_numpy() == pytest.approx(1)
    assert chances.sort_index().to_numpy() == pytest.approx(model.predict_proba(X.sort_index()))
    assert model.score(X, table.chosen) == pytest.approx(table.chosen[model.predict(X) == 1].mean())
    model.save("model")
    for copy in (load("model"), pickle.loads(pickle.dumps(model))):
        assert np.array_equal(copy.predict_proba(X), chances)
        pd.testing.assert_frame_equal(copy.part_worths(), model.part_worths())


def test_an_unknown_person_is_drawn_from_the_population(model):
    market = pd.DataFrame(2 * np.eye(3), columns=NAMES)
    people = np.random.default_rng(0).normal(MEAN, SPREAD, (20_000, 3))
    expected = softmax(2 * people, axis=1).mean(axis=0)
    assert model.predict_proba(market, "new", 1) == pytest.approx(expected, abs=0.07)
    shares = model.shares(market, level=0.999)
    assert shares.share.sum() == pytest.approx(1)
    assert ((shares.low < expected) & (expected < shares.high)).all()
    assert (shares.high - shares.low).max() < 0.3


@pytest.mark.parametrize("settings", [{}, {"lam": 2, "k": 2, "a": 0.1}], ids=["learnt", "convex"])
def test_more_people_are_fitted_as_the_first_were(settings):
    table = STUDY[STUDY.person < 30]
    model = fitted(table, **settings, tol=1e-5)
    twin = table[table.person == 7].assign(person=99)
    worths = model.add_tasks(twin.drop(columns="chosen"), twin.chosen).coefficients()
    assert worths.loc[99].to_numpy() == pytest.approx(worths.loc[7].to_numpy(), abs=0.01)

    early, late = table[table.question < 5], table[table.question >= 5]
    online = fitted(early, **settings, tol=1e-5)
    online.partial_fit(late.drop(columns="chosen").assign(question=late.question - 5), late.chosen)
    assert online.coef_ == pytest.approx(worths[:30].to_numpy(), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"lam": 2, "k": 2, "a": 0.1}], ids=["learnt", "convex"])
def test_a_cluster_gives_the_same_fit(settings, client):
    table = choices(people=900, questions=20)[0]
    here = fitted(table, **settings, n_jobs=1, tol=1e-5)
    there = fitted(table, **settings, client=client, tol=1e-5)
    assert there.coef_ == pytest.approx(here.coef_, abs=0.01)


@pytest.mark.parametrize("by", ["cell", "row", "position", "new-rows"])
def test_a_split_keeps_sets_whole(model, by):
    data = Dataset.from_cells(model._fit.cells().cells(), 3)
    parts = [part.cells() for part in hold_out(data, 0.2, 0, TEST, by=by)]
    train, test = (set(zip(part.rows, part.cols, strict=True)) for part in parts)
    assert (len(train), len(test), train & test) == (1200, 300, set())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda y, at: y.mask(at, 0), "set '3' of task '2' has no chosen line"),
        (lambda y, at: y.mask(at, 1), "set '3' of task '2' has [2-4] chosen lines"),
        (lambda y, at: y.mask(at, 2), "set '3' of task '2' has the value 2"),
    ],
)
def test_a_set_needs_one_choice(change, message):
    chosen = change(SMALL.chosen, (SMALL.person == 2) & (SMALL.question == 3))
    with pytest.raises(InputError, match=message):
        fitted(SMALL.assign(chosen=chosen))


def test_sets_and_their_weights_must_be_given_whole():
    with pytest.raises(InputError, match="different weights"):
        fitted(SMALL, np.arange(1, len(SMALL) + 1))
    with pytest.raises(InputError, match="choice_set must name a column"):
        ChoiceModel().fit(SMALL[NAMES], SMALL.chosen, SMALL.person, "question")
    with pytest.raises(InputError, match="cuts through a choice set"):
        fitted(SMALL, norm="trace", cv=[(np.arange(1, len(SMALL)), np.arange(1))])


def test_a_blank_line_is_none():
    """It is the same model as one with a column that marks those lines by hand."""
    table = STUDY[STUDY.person < 30]
    is_none = ~table.duplicated(["person", "question"])
    table = table.assign(c=np.where(table.c > 0, "red", "blue"))
    blank = fitted(table.assign(**table[NAMES].mask(is_none, axis=0)))
    coded = pd.get_dummies(table, columns=["c"], dtype=float)
    coded.loc[is_none, ["a", "b", "c_blue", "c_red"]] = 0
    assert blank.coef_ == pytest.approx(fitted(coded.assign(none=1.0 * is_none)).coef_)
    assert blank.coefficients().columns.tolist() == ["a", "b", "c=blue", "c=red", "(none)"]
    assert blank.importances().index.tolist() == NAMES
    worths = blank.part_worths()
    assert worths.part_worth["c=blue"] == pytest.approx(-worths.part_worth["c=red"])
    assert worths.std_error.max() < 0.4
    market = pd.DataFrame({"a": [1, None], "b": [0, None], "c": ["red", None]})
    by_hand = np.mean([blank.predict_proba(market, person, 1) for person in range(30)], axis=0)
    assert blank.shares(market).share.to_numpy() == pytest.approx(by_hand)


def test_a_blank_profile_is_the_none_that_the_study_had():
    table = STUDY[STUDY.person < 30]
    is_none = ~table.duplicated(["person", "question"])
    model = fitted(table.assign(**table[NAMES].mask(is_none, 0.0, axis=0)))
    market = pd.DataFrame([[1.0, 0.5, -1.0], [np.nan] * 3], columns=NAMES)
    assert model.shares(market).equals(model.shares(market.fillna(0)))
    with pytest.raises(InputError, match='did not offer "none"'):
        fitted(table).shares(market)


@pytest.mark.slow
def test_the_camera_study(real_data):
    """bayesm's hierarchical Bayes has a hit rate of 0.706 and a log loss of 0.764."""
    table = pd.read_csv(real_data / "choice/camera.csv.gz").drop(columns="alt")
    table = table.rename(columns={"respondent": "person"})
    model, test = fitted(table[table.question <= 12]), table[table.question > 12]
    X = test.drop(columns="chosen")
    assert model.score(X, test.chosen) > 0.701
    assert -np.log(model.predict_proba(X)[test.chosen == 1]).mean() < 0.779


@pytest.mark.slow
def test_a_published_model_answers_requests(model):
    import mlflow.pyfunc

    publish(model, out="published")
    X = STUDY.drop(columns="chosen")[:50]
    answer = mlflow.pyfunc.load_model("published").predict(X)
    assert answer.probability.to_numpy() == pytest.approx(model.predict_proba(X))
    assert answer.prediction.tolist() == model.predict(X).tolist()
