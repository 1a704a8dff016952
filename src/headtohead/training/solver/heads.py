"""The optimum of any head that the three switches describe.

The objective is the mean training loss plus `penalty / 2 · ‖W‖²`, where `W` holds the weights as
they act on the features, scale included. For normalised weights it is constant, and left out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from headtohead.models.formula import lengths, unit
from headtohead.models.heads import Head
from headtohead.models.losses import Objective, arcface
from headtohead.spec.model import DEFAULT_SCALE, HeadSpec, LossSpec
from headtohead.training.solver.features import class_means, eigenbasis, fixed_noise, in_chunks
from headtohead.training.solver.lbfgs import TIGHT, Evaluation, Tolerance, minimise

LOGITS_AT_ONCE = 2**20  # so that memory does not grow with examples × classes
_ROWS_IN_A_CPUS_CACHE = 2048  # the gradient then finds the rows that the logits have just read
_LOWEST_LOG_PROBABILITY = -40.0  # smaller probabilities make denormal numbers, which are slow
_PERTURBATION = 0.02  # of a normalised weight's length, at the start of each solve
_CROSS_ENTROPY = LossSpec()
# Given a point, it returns the mean loss, its gradient, and each class's mean curvature.
DataTerm = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]


@dataclass(frozen=True)
class Solution:
    """A fitted head, whose logits are `features · weightsᵀ + bias` after any normalising."""

    weights: Tensor  # [C, D], scale included
    bias: Tensor | None
    objective: float = 0.0
    passes: int = 0  # over the training examples
    converged: bool = True
    setting: float | None = None  # the scale of normalised weights, or else the penalty
    earlier: "Solution | None" = None  # the point before it on a path

    @classmethod
    def of(cls, head: Head) -> "Solution":
        """Return the head as it is now. Normalised weights may have any length."""
        return cls(head.weight * head.scale() if head.scale else head.weight, head.bias)

    def logits(self, features: Tensor) -> Tensor:
        return torch.nn.functional.linear(features, self.weights, self.bias)

    @torch.no_grad()
    def write_to(self, head: Head) -> None:
        """Make `head`, which must have the scale that was solved for, give these logits."""
        head.weight.copy_(self.weights / (head.scale() if head.scale else 1.0))
        if head.bias is not None and self.bias is not None:
            head.bias.copy_(self.bias)


def head_inputs(features: Tensor, head: HeadSpec | Head) -> Tensor:
    """Return the features as the head's weights meet them."""
    return unit(features, head.eps) if head.normalise_features else features


def example_weights(labels: Tensor, classes: int, balanced: bool) -> Tensor:
    """Return each example's share of the mean loss. If `balanced`, all classes weigh the same."""
    if not balanced:
        return torch.full((len(labels),), 1 / len(labels)).to(labels.device)
    counts = labels.cpu().bincount(minlength=classes)
    return (1 / (counts * counts.count_nonzero()))[labels.cpu()].to(labels.device)


class HeadSolver:
    """One head on one training set, ready to be solved for any penalty, scale and loss.

    It works in the eigenbasis of the features, where the Hessian is close to diagonal. A *point*
    has one row per class: its weights in that basis, and then any bias, which is the weight of one
    more feature that is always 1.
    """

    def __init__(
        self, features: Tensor, labels: Tensor, classes: int, head: HeadSpec, balanced: bool = False
    ) -> None:
        self.head = head
        self.labels = labels
        self.counts = labels.cpu().bincount(minlength=classes)
        self.shares = example_weights(labels, classes, balanced)
        features = head_inputs(features, head)
        # In units of their own size, features of any magnitude keep their squares within float32.
        self.size = lengths(features[:: 1 + len(features) // 4096]).median().item() or 1.0
        centred = features / self.size
        del features
        self.mean = centred.mean(0)
        centred -= self.mean
        self.basis = eigenbasis(centred, None if head.bias else self.mean)
        self.width = len(self.basis.moments)
        self.moments = torch.cat([self.basis.moments, self.mean.new_ones(int(head.bias))])
        self.inputs = centred.new_ones(len(centred), self.width + head.bias)
        offset = 0.0 if head.bias else self.basis.coordinates(self.mean)
        for target, rows in in_chunks(self.inputs, centred):
            target[:, : self.width] = self.basis.coordinates(rows) + offset

    def solve(
        self,
        penalty: float = 0.0,
        scale: float | None = None,
        loss: LossSpec = _CROSS_ENTROPY,
        start: Solution | None = None,
        tolerance: Tolerance = TIGHT,
        watch: Callable[[Solution], None] | None = None,
    ) -> Solution:
        """Return the optimum. Free weights need `penalty`, and normalised ones `scale`.

        `watch` is shown the head after each iteration.
        """
        data_term = partial(self._mean_loss, _Margins(loss, self.counts, scale, self.labels.device))
        setting = scale if self.head.normalise_weights else penalty
        point = self._cold_start() if start is None else self._warm_start(start, setting or 0.0)
        length = None
        if self.head.normalise_weights:
            assert scale is not None
            length = scale * self.size
            point = self._perturbed(point, length)
            evaluate = partial(self._on_spheres, data_term, length)
        else:
            evaluate = partial(self._penalised, data_term, penalty / self.size**2)

        def head_at(point: Tensor, value: float) -> Solution:
            return Solution(*self._parameters_at(point, length), value, setting=setting)

        solution = _minimum(evaluate, point, tolerance, head_at, watch)
        return replace(solution, earlier=start and replace(start, earlier=None))

    def solve_factors(
        self,
        trained: Solution,
        penalty: float,
        loss: LossSpec = _CROSS_ENTROPY,
        tolerance: Tolerance = TIGHT,
        watch: Callable[[Solution], None] | None = None,
    ) -> Solution:
        """Return `trained` with one factor on each class's weights (LWS), penalised towards 1."""
        margins = _Margins(loss, self.counts, None, self.labels.device)
        origin = self._point_of(trained)
        zero_bias = None if trained.bias is None else torch.zeros_like(trained.bias)
        rays = self._point_of(Solution(trained.weights, zero_bias))  # what a factor multiplies
        spreads = rays.square() @ self.moments

        def evaluate(factors: Tensor) -> Evaluation:
            excess = factors - 1
            value, gradient, curvatures = self._mean_loss(margins, origin + excess[:, None] * rays)
            value += penalty / 2 * excess.square().sum()
            slopes = (gradient * rays).sum(1) + penalty * excess
            return Evaluation(value.item(), slopes, lambda v: v / (curvatures * spreads + penalty))

        def head_at(factors: Tensor, value: float) -> Solution:
            return Solution(factors[:, None] * trained.weights, trained.bias, value)

        return _minimum(evaluate, torch.ones_like(spreads), tolerance, head_at, watch)

    def _warm_start(self, start: Solution, setting: float) -> Tensor:
        """Return `start`; or where even steps of a path led to it, one more such step."""
        point = self._point_of(start)
        if not (start.earlier and start.earlier.setting and start.setting):
            return point
        last_ratio = start.setting / start.earlier.setting
        if not math.isclose(setting / start.setting, last_ratio, rel_tol=0.01):
            return point
        earlier = self._point_of(start.earlier)
        if self.head.normalise_weights:  # the two are compared at one scale
            earlier[:, : self.width] *= last_ratio
        return 2 * point - earlier

    def _cold_start(self) -> Tensor:
        """Return zero for free weights, and the centred class means for normalised ones."""
        classes = len(self.counts)
        if not self.head.normalise_weights:
            return self.inputs.new_zeros(classes, self.inputs.shape[1])
        return class_means(self.inputs, self.labels, classes) - self.inputs.mean(0)

    def _perturbed(self, point: Tensor, length: float) -> Tensor:
        """Give each weight that length, and a nudge: two opposite class means are a saddle."""
        noise = fixed_noise(len(point), self.width).to(point.device)
        # Less along the axes that vary most, so that the nudge hardly moves the logits.
        noise /= 1 + length * self.basis.moments.sqrt() / self.width**0.5
        nudged = unit(point[:, : self.width], 1e-30) + _PERTURBATION * noise
        return torch.cat([length * unit(nudged, 1e-30), point[:, self.width :]], 1)

    def _point_of(self, solution: Solution) -> Tensor:
        """Return the solution in the solver's coordinates."""
        weights = solution.weights * self.size
        point = self.basis.coordinates(weights)
        if solution.bias is None:
            return point
        return torch.cat([point, (solution.bias + weights @ self.mean)[:, None]], 1)

    def _parameters_at(self, point: Tensor, length: float | None) -> tuple[Tensor, Tensor | None]:
        """Return the weights and the bias that act on the features as they were given."""
        weights = self.basis.vectors(point[:, : self.width])
        if length is not None:
            weights = length * unit(weights, 1e-30)
        bias = point[:, -1] - weights @ self.mean if self.head.bias else None
        return weights / self.size, bias

    def _penalised(self, data_term: DataTerm, penalty: float, point: Tensor) -> Evaluation:
        """Return the objective of a head with free weights."""
        value, gradient, curvatures = data_term(point)
        weights = point[:, : self.width]
        gradient[:, : self.width].add_(weights, alpha=penalty)
        inverse = self._inverse_diagonal(curvatures, penalty)
        shares = inverse / inverse.sum(0)

        def precondition(vector: Tensor) -> Tensor:
            # The softmax ignores what all classes have in common, so the optimum has none of it.
            scaled = inverse * vector
            return scaled.addcmul_(shares, scaled.sum(0), value=-1)

        value += penalty / 2 * weights.square().sum()
        return Evaluation(value.item(), gradient, precondition)

    def _on_spheres(self, data_term: DataTerm, length: float, point: Tensor) -> Evaluation:
        """Return the objective of a head whose weights all act as if they had that length."""
        weights = point[:, : self.width]
        norms = weights.norm(dim=1, keepdim=True)
        radial = torch.zeros_like(point)
        radial[:, : self.width] = weights / norms
        acting = torch.cat([length * radial[:, : self.width], point[:, self.width :]], 1)
        value, gradient, curvatures = data_term(acting)
        outward = (gradient * radial).sum(1, keepdim=True)
        gradient -= outward * radial
        gradient[:, : self.width] *= length / norms
        # Holding a weight at its length curves the loss as a penalty of this size would.
        implied = (outward / length).abs()
        inverse = self._inverse_diagonal(curvatures, (implied + implied.mean()) / 2)
        pull = inverse * radial
        pull /= (pull * radial).sum(1, keepdim=True)

        def precondition(vector: Tensor) -> Tensor:
            scaled = inverse * vector  # and then without the part that would change the length
            return scaled.addcmul_(pull, (scaled * radial).sum(1, keepdim=True), value=-1)

        return Evaluation(value.item(), gradient, precondition)

    def _inverse_diagonal(self, curvatures: Tensor, penalty: float | Tensor) -> Tensor:
        """Return 1 / (the class's curvature × the axis's moment + the penalty)."""
        curvatures = (curvatures + 1e-2 * curvatures.mean() + 1e-12)[:, None]
        diagonal = curvatures * self.moments
        diagonal[:, : self.width] += penalty
        return 1 / diagonal.clamp_min(1e-24)

    def _mean_loss(self, margins: "_Margins", point: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the mean loss, its gradient, and each class's mean of p(1 − p): one pass."""
        classes = len(point)
        value = point.new_zeros(())
        gradient = torch.zeros_like(point)
        curvatures = point.new_zeros(classes)
        rows = max(256, LOGITS_AT_ONCE // classes)
        if point.device.type == "cpu":
            rows = min(rows, _ROWS_IN_A_CPUS_CACHE)
        smoothing = margins.loss.label_smoothing
        for inputs, labels, shares in in_chunks(self.inputs, self.labels, self.shares, rows=rows):
            true_class = labels[None]
            logits = point @ inputs.T  # by class first, where the softmax vectorises best
            slopes = margins.apply(logits, true_class)
            log_probabilities = logits.log_softmax(0)
            losses = -log_probabilities.gather(0, true_class)[0]
            if smoothing:
                losses = losses.lerp(-log_probabilities.mean(0), smoothing)
            value += (losses * shares).sum()
            residuals = log_probabilities.clamp_min_(_LOWEST_LOG_PROBABILITY).exp_()
            curvatures.addmv_(residuals.addcmul(residuals, residuals, value=-1), shares)
            if smoothing:
                residuals -= smoothing / classes
            true_residuals = residuals.gather(0, true_class) - (1 - smoothing)
            residuals.scatter_(0, true_class, true_residuals * slopes)
            gradient.addmm_(residuals.mul_(shares), inputs)
        return value, gradient, curvatures


def _minimum(
    evaluate: Callable[[Tensor], Evaluation],
    start: Tensor,
    tolerance: Tolerance,
    head_at: Callable[[Tensor, float], Solution],
    watch: Callable[[Solution], None] | None,
) -> Solution:
    """Return the head at the minimum. `head_at` makes one from a point and its value."""
    best = minimise(evaluate, start, tolerance, watch and (lambda *at: watch(head_at(*at))))
    return replace(head_at(best.point, best.value), passes=best.passes, converged=best.converged)


class _Margins:
    """What a loss does to the logits before the softmax, as `Objective` does it in SGD."""

    def __init__(
        self, loss: LossSpec, counts: Tensor, scale: float | None, device: torch.device
    ) -> None:
        self.loss = loss
        self.scale = scale or DEFAULT_SCALE
        self.objective = Objective(loss, counts).to(device)

    def apply(self, logits: Tensor, true_class: Tensor) -> Tensor | float:
        """Change `logits`, [C, N], in place. Return the slope of each true class's new logit."""
        slopes: Tensor | float = 1.0
        if self.loss.has_margin:
            true = logits.gather(0, true_class)
            if self.loss.kind == "arcface":
                with torch.enable_grad():
                    turned = arcface(true.requires_grad_() / self.scale, self.objective.margin)
                    (slopes,) = torch.autograd.grad(turned.sum() * self.scale, true)
                true = turned.detach() * self.scale
            else:
                rarity = self.objective.rarity[true_class] if self.loss.kind == "ldam" else 1.0
                true = true - self.loss.margin * self.scale * rarity
            logits.scatter_(0, true_class, true)
        if self.objective.shifts:
            logits += self.objective.offsets[:, None]
        return slopes
