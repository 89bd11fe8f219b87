import gc
import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from aet_ext import InputError, Learner
from python_tests.support import SMALL, picture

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
