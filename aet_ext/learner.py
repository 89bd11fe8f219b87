"""Training and using a run under scikit-learn's conventions."""

import inspect
import tempfile
import traceback
import unicodedata
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from shutil import rmtree
from typing import Any, cast

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ._support.errors import InputError
from ._support.user_code import Code
from .api.keywords import AnyImages, Device, PathLike
from .api.run import Run
from .api.training import train
from .config.tables import from_keywords
from .tasks.open_run import OpenRun

_FOLDS = "PredefinedSplit(np.where(y == -1, -1, np.arange(len(y)) % 5))"


class Learner(ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, BaseEstimator):
    """A semi-supervised image classifier and feature extractor for scikit-learn.

    `X` is a list of paths or Pillow images, an array or a tensor. In `y`, -1 marks an unlabelled image, as do
    `None` and NaN. With no labels it learns features for `transform` alone. Every label is trained on, since
    scikit-learn makes its own splits. Where scikit-learn would take -1 for a class, an `InputError` says what
    to do instead.

    The arguments are those of `aet_ext.train`. The run is kept in a temporary folder for as long as the
    fitted learner lives, and travels inside its pickle.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        run_: The `Run`, to export or report.

    Example:
        >>> X, y = np.random.randint(256, size=(12, 16, 16, 3), dtype=np.uint8), [0, 1, -1] * 4
        >>> aet_ext.Learner(pretrained=False, steps=5).fit(X, y).predict_proba(X).shape
        (12, 2)
    """

    def __init__(
        self,
        *,
        method: Code | None = None,
        backbone: Code | None = None,
        pretrained: bool | None = None,
        frozen: bool = False,
        upright: bool | None = None,
        preset: PathLike | None = None,
        steps: int | None = None,
        epochs: float | None = None,
        minutes: float | None = None,
        start_from: PathLike | None = None,
        size: int | tuple[int, int] | None = None,
        channels: Sequence[int] | None = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        device: Device = None,
    ) -> None:
        self.method, self.backbone, self.pretrained, self.upright = method, backbone, pretrained, upright
        self.frozen = frozen
        self.preset, self.steps, self.epochs, self.minutes = preset, steps, epochs, minutes
        self.start_from, self.size, self.seed = start_from, size, seed
        self.channels, self.settings, self.device = channels, settings, device

    def fit(self, X: AnyImages, y: Any = None) -> "Learner":
        """Trains a new run on `X`, and on the labels of `y` that are not -1."""
        # As objects, or NumPy would turn a -1 among names into the class "-1".
        given = np.empty(0, object) if y is None else np.asarray(y, dtype=object)
        if given.ndim != 1:
            raise InputError(f"y must have one label for each image, got the shape {given.shape}")
        known = _labelled(given)
        classes, numbers = np.unique(given[known].tolist(), return_inverse=True)
        names, labels = [_name(each) for each in classes], None
        if twice := [str(each) for each, name in zip(classes, names, strict=True) if names.count(name) > 1]:
            raise InputError(f"y spells a class in more than one way: {twice!a}")
        if known.any():
            labels = np.full(len(given), None)
            labels[known] = [names[number] for number in numbers]

        every_label = {"labels.held_out": 0, "labels.monitor": 0, "calibrate": False}
        settings: Any = from_keywords(every_label) + from_keywords(self.settings)
        folder = _Scratch()
        run = train(
            X,
            folder.path,
            labels=labels,
            **self.get_params(deep=False) | {"settings": settings, "as_given": True},
        )
        self._keep(run, folder)
        self.classes_ = classes
        # A run with no classifier of its own needs the examples again, for a linear head.
        with run._working(self.device) as device:
            needs_examples = labels is not None and cast(OpenRun, run._open).predictor(device).head is None
        self._examples = {"examples": X, "labels": labels} if needs_examples else {}
        return self

    def predict_proba(self, X: AnyImages) -> np.ndarray:
        """`N x classes` probabilities, with columns as in `classes_`."""
        check_is_fitted(self)
        if not len(self.classes_):
            raise InputError("this Learner was fitted without labels, so it can only transform")
        _refuse_to_be_scored_on_unlabelled()
        predicted = self.run_.predict(X, device=self.device, **self._examples)
        return predicted.probabilities[:, [predicted.classes.index(_name(each)) for each in self.classes_]]

    def predict(self, X: AnyImages) -> np.ndarray:
        """The most probable class of each image."""
        numbers = self.predict_proba(X).argmax(1)
        return self.classes_[numbers]

    def transform(self, X: AnyImages) -> np.ndarray:
        """`N x D` features, as from `Run.embed`."""
        check_is_fitted(self)
        return self.run_.embed(X, device=self.device).features

    def score(self, X: AnyImages, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on those of the images that have a label."""
        given = np.asarray(y, dtype=object)
        known, predicted = _labelled(given), self.predict(X)
        if given.shape != predicted.shape or not known.any():
            raise InputError(f"y must have {len(predicted):,} entries, one or more of them a label")
        weights = None if sample_weight is None else np.asarray(sample_weight)[known]
        return float(np.average(predicted[known] == given[known], weights=weights))

    @property
    def _n_features_out(self) -> int:
        """What `get_feature_names_out`, and so `set_output`, go by."""
        run = cast(OpenRun, self.run_._open)
        with self.run_._working(self.device) as device, torch.no_grad():
            blank = torch.zeros(1, *run.config.images.format().shape, device=device)
            return run.predictor(device).embedding(None)(blank).shape[1]

    def __sklearn_clone__(self) -> "Learner":
        # By `fit`, which may be in another process, -1 has become 0 and cannot be told from a class.
        for caller in _callers("cross_val_predict"):
            if caller.get("encode") and "le" in caller and not _labelled(caller["le"].classes_).all():
                raise InputError(
                    "cross_val_predict numbers the labels anew for probabilities, and so makes a class of "
                    "-1. Use method='predict', give it only labelled images, or call fit and predict_proba "
                    f"for each (train, test) of {_FOLDS}.split()"
                )
        return super().__sklearn_clone__()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        tags.target_tags.required = False
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if run := state.pop("run_", None):
            files = {path.name: path.read_bytes() for path in run.path.iterdir() if path.is_file()}
            state["_folder"] = (files, run._trust)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        stored = state.pop("_folder", None)
        super().__setstate__(state)
        if stored:
            (files, trust), folder = stored, _Scratch()
            for name, content in files.items():
                (folder.path / name).write_bytes(content)
            self._keep(Run(folder.path, trust=trust), folder)

    def _keep(self, run: Run, folder: "_Scratch") -> None:
        self.run_, self._folder = run, folder
        # So that `Learner().fit(X, y).run_` outlives the learner.
        vars(run)["_scratch"] = folder


class _Scratch:
    """A temporary folder that goes with the last reference to it."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="aet-learner-"))
        weakref.finalize(self, rmtree, self.path, ignore_errors=True)


def _callers(function: str) -> Iterator[dict[str, Any]]:
    """The variables of scikit-learn's calls to `function` that are under way. It passes none of them on."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == function and frame.f_globals.get("__name__", "").startswith("sklearn."):
            yield frame.f_locals


def _refuse_to_be_scored_on_unlabelled() -> None:
    """A metric of the user's own may know what -1 means."""
    for caller in _callers("_score"):
        metric = getattr(caller.get("self"), "_score_func", None)
        is_theirs = str(getattr(metric, "__module__", "")).startswith("sklearn.")
        if is_theirs and not _labelled(np.asarray(caller.get("y_true", []), dtype=object)).all():
            raise InputError(
                "scikit-learn's scorers count an unlabelled image as one of the class -1. Leave out "
                f"`scoring`, or keep those images out of every test fold with cv={_FOLDS}"
            )


def _labelled(labels: np.ndarray) -> np.ndarray:
    def is_label(value: Any) -> bool:
        # Among names, NumPy turns -1 into "-1". Others go by their text, since pandas' NA cannot be compared.
        missing = ("-1", "") if isinstance(value, str) else ("-1", "-1.0", "None", "nan", "<NA>")
        return str(value).strip() not in missing

    return np.array([is_label(value) for value in labels], bool)


def _name(label: Any) -> str:
    """As the run spells it."""
    text = str(int(label)) if isinstance(label, float) and label.is_integer() else str(label)
    return unicodedata.normalize("NFC", text).strip()
