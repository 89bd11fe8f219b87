import gc
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from aet_ext import InputError, Learner
from python_tests.support import SMALL, hub_file, picture

# As text, 10 sorts before 2.
Y = np.array([2, 10, 7] * 12)
X = np.stack([picture(row, np.random.default_rng(row)) for row in range(len(Y))])


def learner(**keywords):
    return Learner(**{"steps": 60, "method": "supervised", "settings": SMALL} | keywords)


def test_cross_validation_in_a_pipeline_beats_chance():
    pipeline = make_pipeline(FunctionTransformer(lambda images: images / 255), clone(learner()))
    assert cross_val_score(pipeline, X, Y, cv=2, error_score="raise").min() > 0.8


def test_it_is_a_feature_extractor_without_labels():
    extractor = Learner(steps=3, settings=SMALL).fit(X)
    assert extractor.transform(X[:5]).shape == (5, 128)
    with pytest.raises(InputError, match="without labels"):
        extractor.predict(X)
    pipeline = make_pipeline(clone(extractor), StandardScaler(), LogisticRegression())
    assert pipeline.fit(X[:24], Y[:24]).score(X[24:], Y[24:]) > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["supervised", "contrastive-aet"])
@pytest.mark.parametrize("classes", [[2, 10, 7], ["b", "c", "a"], [2.0, 10.0, 7.0]])
def test_minus_one_is_unlabelled_and_columns_follow_classes(classes, method):
    truth = classes * 12
    y = [*truth[:24], *[-1] * 12]
    fitted = learner(method=method).fit(X, y)
    assert fitted.classes_.tolist() == sorted(classes)
    assert (fitted.classes_[fitted.predict_proba(X).argmax(1)] == truth).mean() > 0.8
    assert fitted.score(X, y) == (fitted.predict(X)[:24] == truth[:24]).mean()


def test_a_search_hands_out_numpy_numbers():
    search = GridSearchCV(learner(), {"steps": np.array([1, 60])}, cv=2, error_score="raise", refit=False)
    assert search.fit(X, Y).best_params_ == {"steps": 60}


def test_a_pickle_carries_the_run_and_the_folder_goes_with_the_learner():
    with pytest.raises(NotFittedError):
        learner().predict(X)
    fitted = learner(steps=2).fit(X, Y)
    expected, folder, stored = fitted.predict_proba(X), fitted.run_.path, pickle.dumps(fitted)
    del fitted
    gc.collect()
    assert not folder.exists()
    np.testing.assert_array_equal(pickle.loads(stored).predict_proba(X), expected)


FEW = np.where(np.arange(len(Y)) < 24, Y, -1)


@pytest.mark.parametrize("jobs", [None, 2])
def test_cross_val_predict_is_kept_from_making_a_class_of_minus_one(jobs):
    pipeline = make_pipeline(FunctionTransformer(), learner(steps=1))
    with pytest.raises(InputError, match=r"makes a class of -1.*PredefinedSplit"):
        cross_val_predict(pipeline, X, FEW, cv=2, method="predict_proba", n_jobs=jobs)


def test_cross_val_predict_gives_labels_and_without_minus_one_probabilities():
    assert set(cross_val_predict(learner(steps=1), X, FEW, cv=2)) <= set(Y)
    assert cross_val_predict(learner(steps=1), X, Y, cv=2, method="predict_proba").shape == (36, 3)


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "neg_log_loss"])
def test_a_scorer_that_would_count_minus_one_is_refused(scoring):
    with pytest.raises(InputError, match=r"count an unlabelled image.*PredefinedSplit"):
        cross_val_score(learner(steps=1), X, FEW, cv=2, scoring=scoring, error_score="raise")


@pytest.mark.slow
def test_the_ways_that_the_refusal_names_score_only_labelled_images():
    def scores(**options):
        return cross_val_score(learner(steps=2), X, FEW, error_score="raise", **options).tolist()

    folds = PredefinedSplit(np.where(FEW == -1, -1, np.arange(len(FEW)) % 2))
    assert scores(cv=folds, scoring="accuracy") == scores(cv=folds)
    own = make_scorer(lambda y, predicted: (y == predicted)[y != -1].mean())
    assert scores(cv=2, scoring=own) == scores(cv=2)


def test_set_output_names_the_features():
    with pytest.raises(NotFittedError):
        learner().get_feature_names_out()
    extractor = clone(learner(steps=1).set_output(transform="pandas"))
    table = extractor.fit_transform(X, Y)
    assert list(table.columns) == [f"learner{number}" for number in range(table.shape[1])]
    np.testing.assert_array_equal(table, extractor.run_.embed(X).features)


def test_classes_keep_their_spelling_and_two_spellings_of_one_are_refused():
    names = ["e\u0301", " x", "y"]
    fitted = learner(steps=1).fit(X, names * 12)
    assert fitted.classes_.tolist() == sorted(names) and set(fitted.predict(X)) <= set(names)
    with pytest.raises(InputError, match=r"more than one way: \['e\\u0301', '\\xe9'\]"):
        learner().fit(X, ["e\u0301", "\xe9", "y"] * 12)


@pytest.mark.slow
def test_by_default_it_is_a_head_on_the_pretrained_network():
    hub_file("vit_small_patch14_dinov2.lvd142m")
    fitted = Learner(settings={"pretrained.size": [28, 28]}).set_output(transform="pandas").fit(X, FEW)
    assert "dinov2" in fitted.run_.settings["pretrained"]["name"]
    assert pickle.loads(pickle.dumps(fitted)).score(X[24:], Y[24:]) > 0.8
    assert list(fitted.transform(X).columns) == list(fitted.get_feature_names_out())
