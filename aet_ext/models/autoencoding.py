"""AET and AVT (section 3 of the paper)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops import reparameterized_gaussian_nll
from ..transforms import Pair, PairSampler, Preprocessing, Projective, Transformation, ViewSampler, Window
from ..transforms._geometry import adjugate, multiply
from ..transforms.pair import StrongPairSampler
from ..transforms.two_views import Twice, TwoViewSampler
from .backbones import NIN, Backbone, Trunk
from .base import Model, Output
from .decoder import Decoder, LinearDecoder, full_precision
from .encoder import Encoder, Representation
from .matching import Matches, MatchingDecoder, matching_loss
from .orientation import TURNS, shared_turn_loss
from .posterior import Posterior
from .view_decoder import Guesses, ViewDecoder

Decoding = Literal["paper", "views", "matching", "linear"]
# On the loss of the warp as it is read from the matches. At 0.1 it cost `matching` three points on cells.
_READING_WEIGHT = 0.02
_STRONG_SAMPLERS = {"views": TwoViewSampler, "matching": StrongPairSampler}


class Autoencoder(Model):
    """Warps an image, encodes both versions, and decodes the warp from their representations.

    `AET` and `AVT` explain the arguments.
    """

    turn_term = "turn"
    # Whether the representation and the decoded transformation are Gaussians, and not points.
    variational = True

    def __init__(
        self,
        backbone: Backbone | None = None,
        transform: Transformation | None = None,
        decoder: nn.Module | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        noise_scale: float = 1.0,
        log_var_scale: float = 1.0,
        variance_floor: float = 0.0,
        likelihood_scale: float = 1.0,
        decoding: Decoding = "paper",
        upright: bool = True,
        turn_weight: float = 0.0,
        corner_weight: float = 1.0,
        smallest_area: float = 1.0,
        color_strength: float = 0.0,
        gray_share: float = 0.0,
        view_scale: float = 1.0,
    ) -> None:
        if not (likelihood_scale > 0 and turn_weight >= 0 and corner_weight >= 0):
            raise ValueError(
                "likelihood_scale must be positive, and turn_weight and corner_weight at least 0, "
                f"got {likelihood_scale}, {turn_weight} and {corner_weight}"
            )
        strong = upright, turn_weight, corner_weight, smallest_area, color_strength, gray_share, view_scale
        if decoding not in _STRONG_SAMPLERS and strong != (True, 0, 1, 1, 0, 0, 1):
            raise ValueError(
                "upright, turn_weight, corner_weight, smallest_area, color_strength, gray_share and "
                "view_scale apply only with decoding='matching' or 'views'"
            )
        if not (corner_weight or (upright and turn_weight)):
            raise ValueError("with corner_weight=0 and no turn to decode, the encoder would learn nothing")
        if decoder is not None and (decoding != "paper" or log_var_scale != 1 or variance_floor):
            raise ValueError(
                "decoding, log_var_scale and variance_floor set up the default decoder; give them to yours"
            )
        super().__init__(NIN() if backbone is None else backbone, preprocessing)
        self.encoder = Encoder(self.backbone, noise_scale if self.variational else 0.0)
        if transform is None:
            transform = Window() if decoding == "views" else Projective()
        if decoding in _STRONG_SAMPLERS:
            views = ViewSampler(
                self.preprocessing,
                smallest_area=smallest_area,
                color_strength=color_strength,
                gray_share=gray_share,
                antialias=self.preprocessing.crop is not None,
                scale=view_scale,
            )
            self.sampler: PairSampler = _STRONG_SAMPLERS[decoding](transform, views)
        else:
            self.sampler = PairSampler(transform, self.preprocessing)
        self.likelihood_scale, self.upright = likelihood_scale, upright
        self.turn_weight, self.corner_weight = turn_weight, corner_weight
        if decoder is None:
            decoder = _decoder(
                decoding,
                self.backbone,
                self.sampler.transform,
                variance=self.variational,
                log_var_scale=log_var_scale,
                variance_floor=variance_floor,
            )
        self.decoder = decoder
        self.turn_decoder: nn.Linear | None = None
        if isinstance(decoder, MatchingDecoder | ViewDecoder) and upright and turn_weight:
            self.turn_decoder = nn.Linear(decoder.trunk.width, TURNS)
        elif isinstance(decoder, MatchingDecoder):
            decoder.trunk.requires_grad_(False)

    def decode(self, images: Tensor, transformed: Tensor) -> Tensor:
        """The most likely `N x 3 x 3` matrices from `images` to `transformed`, in their own pixels.

        The model knows only its own family of transformations, on images like those that it has learned from.

        Args:
            images: `N x C x H x W`, as for `encode`.
            transformed: A warp of each, of the same size.

        Example:
            >>> model, images = AET(Small()).eval(), torch.rand(4, 3, 32, 32)
            >>> model.decode(images, images.rot90(1, (2, 3))).shape
            torch.Size([4, 3, 3])
        """
        if not self.sampler.transform.has_matrices:
            raise ValueError(f"{type(self.sampler.transform).__name__} does not define to_matrices")
        before, after = self.encode(images), self.encode(transformed)
        if images.shape != transformed.shape:
            raise ValueError(
                f"expected two batches of one shape, got {tuple(images.shape)} and {tuple(transformed.shape)}"
            )
        to_view, window = self.preprocessing._to_view((images.shape[2], images.shape[3]))
        matrices = self.sampler.transform.to_matrices(self.decoder(before, after).mode(), window)
        forth = matrices.new_tensor(to_view)
        matrices = multiply(multiply(adjugate(forth), matrices), forth)
        return matrices / matrices[:, 2:, 2:]

    def autoencode(self, images: Tensor) -> Output:
        turns = torch.randint(TURNS, (len(images),), device=images.device) if self._turns_pairs else None
        pair = self._draw_pair(images, turns)
        # Separate calls, so that each view has its own batch statistics.
        return self._decode(pair, turns, self.encoder(pair.original), self.encoder(pair.transformed))

    @property
    def _turns_pairs(self) -> bool:
        return not self.upright or self.turn_decoder is not None

    def _draw_pair(self, images: Tensor, turns: Tensor | None) -> Pair:
        """The last images get the quarter `turns`, each pair as a whole."""
        if turns is None:
            return self.sampler(images, dtype=self._dtype)
        return self.sampler(images, dtype=self._dtype, turns=F.pad(turns, (len(images) - len(turns), 0)))

    def _decode(
        self, pair: Pair, turns: Tensor | None, before: Representation, after: Representation
    ) -> Output:
        if isinstance(self.decoder, LinearDecoder) and self.training and before.log_var is not None:
            posterior = self.decoder(before.mean, after.mean)
            spread = self.decoder.log_var_of_mean(before, after)
            total = reparameterized_gaussian_nll(
                posterior.mean, spread, pair.target.to(spread.dtype), posterior.log_var, reduction="sum"
            )
            return Output(self.likelihood_scale * total / len(spread), posterior=posterior, pair=pair)
        draws = 1 if self.training else 0
        posterior = self.decoder(before.sample(draws), after.sample(draws))
        if not isinstance(posterior, Posterior):
            raise TypeError(f"a decoder must return a Posterior, got {type(posterior).__name__}")
        if self.variational:
            loss = self.likelihood_scale * posterior.nll(pair.target)
        else:
            loss = posterior.error(pair.target)
        if isinstance(posterior, Matches):
            return self._weigh(posterior, pair, turns, loss)
        return Output(loss, posterior=posterior, pair=pair)

    def _weigh(self, matches: Matches, pair: Pair, turns: Tensor | None, reading: Tensor) -> Output:
        if isinstance(self.decoder, ViewDecoder) and isinstance(matches, Guesses):
            noise = self.encoder.noise_scale if self.training else 0.0
            corners, terms = self.decoder.loss(matches, pair, noise, self.likelihood_scale)
            loss = self.corner_weight * corners + _READING_WEIGHT * reading
        else:
            size = pair.original.shape[2], pair.original.shape[3]
            matching = matching_loss(matches, pair.matrices, size, decoys=self.training)
            terms = {"warp": reading, "matching": matching}
            loss = self.corner_weight * (matching + _READING_WEIGHT * reading)
        if self.turn_decoder is not None and turns is not None and len(turns):
            summaries = matches.summaries.unflatten(0, (2, -1))[:, -len(turns) :].flatten(0, 1)
            logits = full_precision(self.turn_decoder(summaries))
            if isinstance(matches, Guesses):
                terms["turn"] = F.cross_entropy(logits, turns.repeat(2))
            else:
                terms["turn"] = shared_turn_loss(logits, turns, pair.matrices[-len(turns) :])
            loss = loss + self.turn_weight * terms["turn"]
        return Output(loss, terms, matches, pair)

    def reusable_parts(self, same_transform: bool) -> dict[str, nn.Module]:
        parts = {} if self.encoder.log_var is None else {"encoder.log_var": self.encoder.log_var}
        if self.turn_decoder is not None:
            parts["turn_decoder"] = self.turn_decoder
        return parts | {"decoder": self.decoder} if same_transform else parts

    def top_layers(self) -> Trunk | None:
        return self.decoder.trunk if isinstance(self.decoder, Decoder) else None


def _decoder(
    decoding: Decoding, backbone: Backbone, transform: Transformation, **options: bool | float
) -> Decoder:
    if decoding == "paper":
        return Decoder(backbone.decoder_trunk(), transform, **options)  # type: ignore[arg-type]
    if decoding not in ("views", "matching", "linear"):
        raise ValueError(f"decoding must be 'paper', 'views', 'matching' or 'linear', got {decoding!r}")
    if isinstance(transform, Twice):
        return ViewDecoder(backbone, transform, **options)
    return (MatchingDecoder if decoding == "matching" else LinearDecoder)(backbone, transform, **options)


class AET(Autoencoder):
    """Warps each image, and minimises the squared error of the warp as decoded from the two representations.

    `AET()` is the paper's CIFAR-10 model. Call it on `N x C x H x W` images, uint8 or float in [0, 1].

    Args:
        backbone: The network whose output is the representation. `NIN()` by default.
        transform: The family that transformations are drawn from. `Projective()` by default, and
            `Window()` with `decoding="views"`.
        decoder: A module from two representations to a `Posterior`. By default, the paper's `Decoder`.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
        decoding: The default decoder. "paper" reads two summaries, and "linear" the two maps. "views" warps
            the image twice, decodes each warp from its own view, and finds each cell of one view in the
            other. "matching" finds each cell's source among decoys. Only those two take the next arguments.
        upright: Whether the images have a natural "up". If not, each pair is turned at random as a whole.
        turn_weight: If not 0, upright pairs are turned too, and this weighs decoding that from each view.
        corner_weight: On decoding the warps. With 0, the encoder learns from the turn alone.
        smallest_area, color_strength, gray_share, view_scale: Of the views, as in `ViewSampler`.

    Example:
        >>> model, images = AET(Small(), Affine(degrees=30)), torch.rand(4, 3, 32, 32)
        >>> model(images).loss.backward()
        >>> model.eval().encode(images).shape
        torch.Size([4, 64, 8, 8])
    """

    variational = False

    def __init__(
        self,
        backbone: Backbone | None = None,
        transform: Transformation | None = None,
        decoder: nn.Module | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        decoding: Decoding = "paper",
        upright: bool = True,
        turn_weight: float = 0.0,
        corner_weight: float = 1.0,
        smallest_area: float = 1.0,
        color_strength: float = 0.0,
        gray_share: float = 0.0,
        view_scale: float = 1.0,
    ) -> None:
        super().__init__(
            backbone,
            transform,
            decoder,
            preprocessing=preprocessing,
            decoding=decoding,
            upright=upright,
            turn_weight=turn_weight,
            corner_weight=corner_weight,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=gray_share,
            view_scale=view_scale,
        )

    def forward(self, images: Tensor) -> Output:
        return self.autoencode(images)


class AVT(Autoencoder):
    """Warps each image, and minimises `-log q(t | z, z')`, the warp's loss under sampled representations.

    `AVT()` is the paper's CIFAR-10 model, with defaults that follow its equations. Call it on `N x C x H x W`
    images, uint8 or float in [0, 1]. It takes every argument of `AET`, which explains them, and four more.

    Args:
        noise_scale: A factor on the standard deviation of the representation.
        log_var_scale: A factor on the default decoder's log-variance.
        variance_floor: Added to the default decoder's variance, which gives the loss a lower bound.
        likelihood_scale: A factor on the negative log-likelihood.

    Example:
        >>> output = AVT(Small(), noise_scale=0.1)(torch.rand(4, 3, 32, 32))
        >>> output.loss.backward()
        >>> output.posterior.mean.shape, output.posterior.log_var.shape
        (torch.Size([4, 8]), torch.Size([4, 8]))
    """

    def forward(self, images: Tensor) -> Output:
        return self.autoencode(images)
