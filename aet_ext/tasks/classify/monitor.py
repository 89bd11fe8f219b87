"""Scoring the validation split while a network trains."""

from ...features.networks import Networks
from ...features.own import POOL, LayerFeatures
from ...features.space import standardiser
from ...models import Classifier, Model
from ...protocols.classifier import OwnClassifier
from ...protocols.knn import KNN, nearest, votes
from ...training.checkpoints import Metrics
from ..monitor import Monitor
from .predictor import ClassPredictor


class ClassMonitor(Monitor):
    """By kNN on the features, and by the network's own classifier if it has one."""

    def cost(self, network: Model, bank: int, queries: int) -> int:
        return bank + queries * (1 + isinstance(network, Classifier)) if bank and queries else 0

    def score_features(self, network: Model) -> Metrics:
        row, vectors = super().score_features(network), LayerFeatures(network, pool=POOL)
        if self.queries and self.bank:
            bank, queries = vectors.of(self.bank.images), vectors.of(self.queries.images)
            standardise = standardiser(bank)
            distances, rows = nearest(standardise(queries), [standardise(bank)], KNN().k[0], "cosine")
            found = votes(self.bank.labels[rows], distances).argmax(1)
            row["knn"] = (found == self.queries.labels).double().mean().item()
        return row

    def measure(self, network: Model) -> Metrics:
        row = super().measure(network)
        # A student's classes are its teacher's, and need not be those of its images.
        if isinstance(network, Classifier) and self.queries and self.queries.classes == network.classes:
            predictor = ClassPredictor(Networks(self.config, network), network.classes)
            row["accuracy"] = OwnClassifier().score(predictor, self.bank, self.queries)["accuracy"]
        return row
