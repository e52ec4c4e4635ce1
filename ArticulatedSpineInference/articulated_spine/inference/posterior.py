"""What stages 3 and 4 found, and how sure they are of it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg

from ..evidence.protocol import Matches
from ..geometry.arrays import Array, dot
from ..model.gaussian import inverse
from ..model.linkage import WIDTH
from ..model.model import SIZE_SD, Model
from ..model.state import PartState
from ..parallel import thread_map
from .data_term import Quadratic, normal_jacobian
from .elimination import Elimination


@dataclass(frozen=True, eq=False)
class Posterior:
    model: Model
    states: list[PartState]
    matches: list[Matches]  # of the last round, and so from just before the last step
    prior_energy: float  # log-likelihood lost from the peak of the pose and shape priors
    matched: list[PartState]  # the states that the matches were made for
    data: list[Quadratic]  # in a step from those states
    elimination: Elimination
    pose_precision: Array  # (7P, 7P)

    @property
    def cost(self) -> float:
        return float(sum(matches.cost for matches in self.matches))

    @cached_property
    def embedding(self) -> Array:
        return self.model.embed(self.states)

    @cached_property
    def covariances(self) -> list[Array]:
        """Each part's, over its turn (rad), shift (mm), scale and free shape coefficients."""
        return self.elimination.covariances(inverse(self.pose_precision))

    def uncertainty(self) -> list[Array]:
        """Each vertex's SD along the normal in mm, with what the shape model cannot express."""
        return thread_map(self._spread, zip(self.states, self.covariances, strict=True))

    def _spread(self, part: tuple[PartState, Array]) -> Array:
        state, covariance = part
        space, scale = self.model.space_of(state.name), state.pose.scale
        mesh = self.model.template_of(state.name).mesh.moved(scale * self.model.shape(state))
        modes = space.modes[..., : len(covariance) - WIDTH]
        rows = normal_jacobian(mesh.vertices, mesh.normals, modes, scale)
        variances = np.maximum(dot(rows @ covariance.astype(np.float32), rows), 0)
        return np.sqrt(variances + (scale * space.remainder) ** 2)

    def level_scores(self) -> list[dict[str, float]]:
        """For each part, the log likelihood of its matches under each name of its template.

        Pose and shape are integrated out, so the name that it was fitted under has no head
        start. Only differences within one part mean anything; with no matches there are none.
        """
        return [self._scores(*part) for part in zip(self.matched, self.data, strict=True)]

    def _scores(self, state: PartState, data: Quadratic) -> dict[str, float]:
        count, now = len(data.gradient) - WIDTH, self.model.coefficients(state)
        posed = data.hessian + np.diag([1.0] * 3 + [1e-2] * 3 + [SIZE_SD**-2] + [0.0] * count)
        scores = {}
        for name in self.model.namesakes(state.name):
            own = self.model.shape_gaussian(name)
            # The leading block of a triangular whitener is that of the leading coefficients.
            whitener = own.whitener[:count, :count]
            step = np.concatenate([np.zeros(6), [1 - state.pose.scale], (own.mean - now)[:count]])
            pull = data.gradient + data.hessian @ step
            precision = posed.copy()
            precision[WIDTH:, WIDTH:] += whitener.T @ whitener
            factor = np.linalg.cholesky(precision)
            gain = linalg.blas.dtrsv(factor.T, pull, trans=1)
            volumes = np.log(np.diag(whitener)).sum() - np.log(np.diag(factor)).sum()
            scores[name] = float((gain @ gain - (data.gradient + pull) @ step) / 2 + volumes)
        return scores
