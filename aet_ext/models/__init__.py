"""The methods, and the parts that they are made of."""

from .autoencoding import AET, AVT
from .backbones import NIN, AlexNet, Backbone, Conv13, Residual, Small, Trunk
from .base import Model, Output
from .classifier import Classifier
from .contrastive import ContrastiveAET
from .decoder import Decoder
from .mean_teacher import MeanTeacher
from .posterior import Posterior
from .pseudo_labels import PseudoLabelSAT
from .rotnet import RotNet
from .sat import SAT
from .supervised import DAT, Supervised

__all__ = [
    "AET",
    "AVT",
    "DAT",
    "NIN",
    "SAT",
    "AlexNet",
    "Backbone",
    "Classifier",
    "ContrastiveAET",
    "Conv13",
    "Decoder",
    "MeanTeacher",
    "Model",
    "Output",
    "Posterior",
    "PseudoLabelSAT",
    "Residual",
    "RotNet",
    "Small",
    "Supervised",
    "Trunk",
]
