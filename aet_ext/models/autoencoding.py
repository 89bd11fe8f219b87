"""AET and AVT (section 3 of the paper)."""

from torch import Tensor, nn

from ..transforms import Pair, PairSampler, Preprocessing, Projective, Transformation
from .backbones import NIN, Backbone, Trunk
from .base import Model, Output
from .decoder import Decoder
from .encoder import Encoder, Representation
from .posterior import Posterior


class Autoencoder(Model):
    """Warps an image, encodes both versions, and decodes the warp from their representations."""

    def __init__(
        self,
        backbone: Backbone,
        transform: Transformation | None,
        decoder: nn.Module | None,
        preprocessing: Preprocessing | None,
        *,
        variational: bool,
        noise_scale: float = 1.0,
        log_var_scale: float = 1.0,
        variance_floor: float = 0.0,
        likelihood_scale: float = 1.0,
    ) -> None:
        if not variational and (noise_scale, log_var_scale, variance_floor, likelihood_scale) != (1, 1, 0, 1):
            raise ValueError(
                "the settings of noise, variance and likelihood apply only with variational=True"
            )
        if not likelihood_scale > 0:
            raise ValueError(f"likelihood_scale must be positive, got {likelihood_scale}")
        super().__init__(backbone, preprocessing)
        self.encoder = Encoder(backbone, noise_scale if variational else 0.0)
        self.sampler = PairSampler(Projective() if transform is None else transform, self.preprocessing)
        self.variational, self.likelihood_scale = variational, likelihood_scale
        if decoder is None:
            decoder = Decoder(
                backbone.decoder_trunk(),
                self.sampler.transform,
                variance=variational,
                log_var_scale=log_var_scale,
                variance_floor=variance_floor,
            )
        elif log_var_scale != 1 or variance_floor:
            raise ValueError(
                "log_var_scale and variance_floor set up the default decoder; give them to yours"
            )
        self.decoder = decoder

    def autoencode(self, images: Tensor) -> Output:
        pair = self.sampler(images, dtype=self._dtype)
        # Separate calls, so that each view has its own batch statistics.
        return self._decode(pair, self.encoder(pair.original), self.encoder(pair.transformed))

    def _decode(self, pair: Pair, before: Representation, after: Representation) -> Output:
        draws = 1 if self.training else 0
        posterior = self.decoder(before.sample(draws), after.sample(draws))
        if not isinstance(posterior, Posterior):
            raise TypeError(f"a decoder must return a Posterior, got {type(posterior).__name__}")
        if self.variational:
            loss = self.likelihood_scale * posterior.nll(pair.target)
        else:
            loss = posterior.error(pair.target)
        return Output(loss, posterior=posterior, pair=pair)

    def reusable_parts(self, same_transform: bool) -> dict[str, nn.Module]:
        parts = {} if self.encoder.log_var is None else {"encoder.log_var": self.encoder.log_var}
        return parts | {"decoder": self.decoder} if same_transform else parts

    def top_layers(self) -> Trunk | None:
        return self.decoder.trunk if isinstance(self.decoder, Decoder) else None


class AET(Autoencoder):
    """Warps each image, and minimises the squared error of the warp as decoded from the two representations.

    `AET()` is the paper's CIFAR-10 model. Call it on `N x C x H x W` images, uint8 or float in [0, 1].

    Args:
        backbone: The network whose output is the representation. `NIN()` by default.
        transform: The family that transformations are drawn from. `Projective()` by default.
        decoder: A module from two representations to a `Posterior`. By default, the paper's `Decoder`.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.

    Example:
        >>> model, images = AET(Small(), Affine(degrees=30)), torch.rand(4, 3, 32, 32)
        >>> model(images).loss.backward()
        >>> model.eval().encode(images).shape
        torch.Size([4, 64, 8, 8])
    """

    def __init__(
        self,
        backbone: Backbone | None = None,
        transform: Transformation | None = None,
        decoder: nn.Module | None = None,
        *,
        preprocessing: Preprocessing | None = None,
    ) -> None:
        backbone = NIN() if backbone is None else backbone
        super().__init__(backbone, transform, decoder, preprocessing, variational=False)

    def forward(self, images: Tensor) -> Output:
        return self.autoencode(images)


class AVT(Autoencoder):
    """Warps each image, and minimises `-log q(t | z, z')`, the warp's loss under sampled representations.

    `AVT()` is the paper's CIFAR-10 model, with defaults that follow its equations. Call it on `N x C x H x W`
    images, uint8 or float in [0, 1].

    Args:
        backbone: The network whose output is the representation. `NIN()` by default.
        transform: The family that transformations are drawn from. `Projective()` by default.
        decoder: A module from two representations to a `Posterior`. By default, the paper's `Decoder`.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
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
    ) -> None:
        super().__init__(
            NIN() if backbone is None else backbone,
            transform,
            decoder,
            preprocessing,
            variational=True,
            noise_scale=noise_scale,
            log_var_scale=log_var_scale,
            variance_floor=variance_floor,
            likelihood_scale=likelihood_scale,
        )

    def forward(self, images: Tensor) -> Output:
        return self.autoencode(images)
