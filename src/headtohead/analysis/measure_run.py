"""Measure one trained model, keeping nothing larger than one number an example."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from headtohead.analysis import calibration, extra_scores, geometry, norms, scoring
from headtohead.analysis.answers import Answers
from headtohead.analysis.detection import auroc, detect, joined_groups
from headtohead.analysis.embeddings import embedding_quality, sampling_note
from headtohead.analysis.episode_scores import by_class, query_classes, with_shots
from headtohead.analysis.estimate import (
    UNDEFINED,
    Estimate,
    Estimates,
    chance_imbalance,
    group_codes,
    in_groups,
    mean_of,
)
from headtohead.analysis.metrics import METRICS, Metric, on_logits
from headtohead.analysis.records import ArmRecord, Evidence, Outputs, SeedRecord
from headtohead.analysis.retrieval import DECIDING_PAIRS, PAIRS, retrieve
from headtohead.analysis.vectors import all_finite, digest_of, has_direction, norms_of, sample_rows
from headtohead.errors import InputError

RISK_POINTS = 100
PLANE_POINTS = 1500
Fold = tuple[np.ndarray, np.ndarray | None]  # its examples' numbers, and their groups'


@dataclass
class Run:
    """What is kept of one final run once it has been measured."""

    seed: int
    repeat: int | None = None
    diverged: bool = True  # or its test logits are not finite; nothing below is then measured
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    ids: np.ndarray | None = None
    groups: np.ndarray | None = None
    rows: np.ndarray | None = None  # in a fold, each example's number among those of all folds
    fold_groups: np.ndarray | None = None  # and its group's
    train_counts: np.ndarray | None = None
    norms: np.ndarray | None = None
    estimates: Estimates = field(default_factory=dict)
    extras: dict[str, Estimates] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # by example, class, bin or point
    counts: dict[str, int] = field(default_factory=dict)  # validity, sizes and the dimension
    extra_sizes: dict[str, int] = field(default_factory=dict)
    features_digest: str | None = None
    temperature_at_bound: bool = False
    episodic: bool = False  # its labels are ways, which mean another class in each episode
    curves: Mapping[str, Sequence[float | None]] = field(default_factory=dict)
    cost: Mapping[str, float] = field(default_factory=dict)

    @property
    def fold(self) -> Fold | None:
        return None if self.rows is None else (self.rows, self.fold_groups)

    @property
    def temperature(self) -> float | None:
        return self.estimates.get("temperature", UNDEFINED).value


class Measurer:
    """Measures the runs of one study, and remembers what they share."""

    def __init__(self, evidence: Evidence, metric: Metric) -> None:
        self.evidence = evidence
        self.metric = metric
        self._unseen = [info.name for info in evidence.extras if info.kind == "unseen"]
        if metric.detects and not self._unseen:
            raise InputError(
                f"metric={metric.name} needs a set of unseen classes. Add one, or choose another "
                "metric."
            )
        self.notes: dict[str, None] = {}  # an ordered set
        self._group_numbers: dict[str, int] = {}  # the same in every fold
        self._embeddings: dict[tuple[str, float, int], Estimates] = {}

    def deciding(self, arm: ArmRecord, record: SeedRecord) -> Run:
        """Measure the deciding metric alone."""
        run = self._start(record)
        test = record.test
        if test is None or run.diverged:
            return run
        raw = Answers(test.logits, test.labels)
        calibrated = self.metric.scaled or self.metric.detects
        scaled = self._fit_temperature(run, raw, record.val) if calibrated else None
        estimates = on_logits([self.metric.name], raw, scaled)
        if self.metric.needs_features and test.features is not None:
            estimates = retrieve(test.features, test.labels, arm.eps, DECIDING_PAIRS)
        run.estimates |= self._of_test(in_groups(estimates, run.groups), run, test)
        run.estimates |= self._detection(run, record, test)
        return run

    def everything(self, arm: ArmRecord, record: SeedRecord) -> Run:
        """Measure all that the run's saved arrays allow."""
        run = self._start(record)
        test = record.test
        if test is None:
            return run
        run.norms = norms.feature_norms(test)
        if run.norms is not None:
            run.counts |= norms.validity(run.norms, arm.eps)
        if run.diverged:
            return run
        raw = Answers(test.logits, test.labels)
        scaled = self._fit_temperature(run, raw, record.val)
        _record_scores(run, raw, scaled)
        if raw.class_count <= scoring.TOP and self.metric.name != "top5_accuracy":
            run.estimates["top5_accuracy"] = UNDEFINED  # always 1, so it says nothing
        _record_norms(run, arm, record, raw)
        weights = record.weights
        top_cosine = None if weights is None else _record_angles(run, weights, test, arm.eps)
        self._neural_collapse(run, record, test, raw)
        pairs = DECIDING_PAIRS if self.metric.needs_features else PAIRS
        quality, run.features_digest = self._quality("the test set", test, arm.eps, pairs)
        run.estimates = in_groups(run.estimates, run.groups) | quality
        known: dict[str, np.ndarray] = {}
        if self._unseen:
            known = extra_scores.familiarity(
                test.logits, run.temperature, run.norms, top_cosine, arm.eps
            )
        self._extras(run, arm, record, known)
        run.estimates = self._of_test(run.estimates, run, test) | self._detection(run, record, test)
        return run

    def _detection(self, run: Run, record: SeedRecord, test: Outputs) -> Estimates:
        """Return the deciding metric over all unseen sets together, if it is one of detection."""
        if not self.metric.detects:
            return {}
        sets = [record.extras[name] for name in self._unseen if name in record.extras]
        estimate = detect(self.metric.detects, test, sets, run.temperature)
        return self._located({self.metric.name: estimate}, run.repeat, _beside_unseen(run, sets))

    def _of_test(self, estimates: Estimates, run: Run, test: Outputs) -> Estimates:
        """Prepare estimates on the test set for intervals, over its examples or episode classes."""
        if test.episodes is None:
            if imbalance := chance_imbalance(test.labels, run.fold_groups):
                estimates = {
                    name: replace(estimate, imbalance=imbalance)
                    for name, estimate in estimates.items()
                }
            return self._located(estimates, run.repeat, run.fold)
        # Over classes, only accuracy's interval was found to cover.
        values = {name: Estimate(estimate.value) for name, estimate in estimates.items()}
        values["accuracy"] = by_class(estimates["accuracy"], test, self.evidence.scope == "splits")
        return self._located(values, run.repeat)

    def _start(self, record: SeedRecord) -> Run:
        """Return a run with its test labels and groups, or with none if it diverged."""
        run = Run(record.seed, record.repeat, curves=record.curves, cost=record.cost)
        test = record.test
        if test is None or not all_finite(test.logits):
            return run
        if test.logits.shape[1] != len(self.evidence.classes):
            raise InputError(
                f"A run has logits for {test.logits.shape[1]} classes, where the first has "
                f"{len(self.evidence.classes)}. Report runs on different classes apart."
            )
        run.diverged = False
        run.labels = test.labels
        run.ids = test.ids
        counts = self.evidence.train_counts if record.train_counts is None else record.train_counts
        run.train_counts = None if counts is None else np.asarray(counts)
        # An episode's queries are sampled by class, as other examples are by group.
        groups = test.groups if test.episodes is None else query_classes(test)
        run.groups = group_codes(groups)
        if self.evidence.scope == "splits":
            run.rows = test.rows
            run.fold_groups = self._numbered(test.groups)
            if test.classes is not None:  # no query comes twice
                run.rows = np.arange(len(test.labels)) + len(test.labels) * (record.repeat or 0)
                run.fold_groups = test.classes[query_classes(test)]
        run.episodic = test.episodes is not None
        if record.val is not None:
            run.counts["val"] = len(record.val.labels)
        for matrix in (test.features, record.weights):
            if matrix is not None:
                run.counts["dimension"] = matrix.shape[1]
        return run

    def _numbered(self, groups: np.ndarray | None) -> np.ndarray | None:
        """Return a number for each example's group, which is the same in every fold."""
        if groups is None:
            return None
        numbers = self._group_numbers
        return np.array([numbers.setdefault(name, len(numbers)) for name in groups.tolist()])

    def _fit_temperature(self, run: Run, raw: Answers, val: Outputs | None) -> Answers | None:
        """Fit the run's temperature, record it, and return the test answers under it."""
        temperature: float | np.ndarray | None
        smoothed = self.evidence.rules.smooths_temperature
        if val is not None and len(val.labels) and all_finite(val.logits):
            temperature = calibration.fit_temperature(val.logits, val.labels, smoothed)
        else:
            temperature = calibration.cross_fit_temperature(raw, run.groups, smoothed)
            self.notes[
                "With no validation logits, the temperature was cross-fitted: each of "
                f"{calibration.FOLDS} parts of the test set is scaled by a fit to the others."
            ] = None
        if temperature is None:
            return None
        run.temperature_at_bound = calibration.at_bound(temperature)
        run.estimates["temperature"] = Estimate(float(np.median(temperature)))
        return Answers(raw.logits, raw.labels, temperature)

    def _neural_collapse(self, run: Run, record: SeedRecord, test: Outputs, raw: Answers) -> None:
        """Record the measures of neural collapse in `run`."""
        means = record.class_means
        within = record.within_covariance
        features = test.features
        if features is not None and not all_finite(features):
            features = None
        if means is None and features is not None:
            means, within = geometry.class_statistics(features, test.labels, raw.class_count)
            self.notes[
                "With no training features, NC1 to NC4 use the test features' class means."
            ] = None
        if means is None:
            return
        run.estimates |= geometry.collapse(means, within, record.weights)
        if features is not None:
            nc4 = geometry.nearest_mean_disagreement(features, means, raw.predicted)
            # Means taken from the test set itself bring noise that the interval does not count.
            run.estimates["nc4"] = Estimate(nc4.value) if record.class_means is None else nc4

    def _quality(
        self, where: str, outputs: Outputs, eps: float, pairs: int
    ) -> tuple[Estimates, str | None]:
        """Return embedding quality and the features' digest. Equal features are measured once."""
        if outputs.features is None:
            return {}, None
        digest = digest_of(outputs.features, outputs.labels)
        key = (digest, eps, pairs)
        if key not in self._embeddings:
            self._embeddings[key] = embedding_quality(outputs.features, outputs.labels, eps, pairs)
        sampled = sampling_note(outputs.labels, pairs)
        if self._embeddings[key] and sampled:
            self.notes[f"On {where}, seeded samples shared by all arms stand in: {sampled}."] = None
        return in_groups(self._embeddings[key], group_codes(outputs.groups)), digest

    def _extras(
        self, run: Run, arm: ArmRecord, record: SeedRecord, known: Mapping[str, np.ndarray]
    ) -> None:
        """Record the scores on each further test set in `run`."""
        for info in self.evidence.extras:
            outputs = record.extras.get(info.name) or record.transfer.get(info.name)
            if info.kind == "shots" and record.test:
                outputs = with_shots(record.test, info.shots)
            if outputs is None or not len(outputs.labels):
                continue
            run.extra_sizes[info.name] = len(outputs.labels)
            if not all_finite(outputs.logits):
                self.notes[f"A run of {arm.name} has non-finite logits on {info.name}."] = None
                continue
            if info.kind == "unseen":
                estimates = extra_scores.unseen(outputs, record, known, run.temperature, arm.eps)
                estimates = self._located(estimates, run.repeat, _beside_unseen(run, [outputs]))
                quality = self._quality(info.name, outputs, arm.eps, PAIRS)[0]
                estimates |= self._located(quality, run.repeat)
            elif info.kind == "episodes":
                estimates = self._located(extra_scores.episodes(outputs, arm.eps), run.repeat)
            else:
                estimates = extra_scores.classified(outputs, info.kind, run.temperature)
                if info.kind in ("shots", "corrupted"):  # these are the test examples again
                    estimates = self._of_test(estimates, run, outputs)
                else:
                    estimates = self._located(estimates, run.repeat)
            run.extras[info.name] = estimates

    def _located(
        self, estimates: Estimates, repeat: int | None, fold: Fold | None = None
    ) -> Estimates:
        """Return the estimates with what their interval needs: their repeat, fold and rules."""
        located = {}
        for name, estimate in estimates.items():
            if fold is not None:
                estimate = replace(estimate, rows=fold[0], groups=fold[1])
            if not self.evidence.rules.tight_intervals:
                estimate = estimate.loosened()
            located[name] = replace(estimate, repeat=repeat, solved=self.evidence.solved)
        return located


def _beside_unseen(run: Run, unseen: Sequence[Outputs]) -> Fold | None:
    """Return the fold's rows, then those of the unseen examples, which all folds share.

    The unseen ones are numbered below zero.
    """
    if run.rows is None:
        return None
    rows = -1 - np.arange(sum(len(outputs.labels) for outputs in unseen))
    codes = joined_groups(unseen)
    groups = None
    if codes is not None or run.fold_groups is not None:  # an example with no group is its own
        known = run.rows if run.fold_groups is None else run.fold_groups
        groups = np.concatenate([known, rows if codes is None else -1 - codes])
    return np.concatenate([run.rows, rows]), groups


def _record_scores(run: Run, raw: Answers, scaled: Answers | None) -> None:
    """Record accuracy, losses and calibration in `run`."""
    run.arrays |= {"predicted": raw.predicted, "right": raw.correct}
    run.estimates |= on_logits(list(METRICS), raw, scaled)
    if run.train_counts is not None:
        run.estimates |= scoring.shot_accuracies(raw, run.train_counts)
    run.arrays |= scoring.per_class(raw.labels, raw.predicted, raw.class_count)
    run.arrays["confidence"] = (scaled or raw).softmax.confidence
    run.arrays["raw"] = calibration.reliability(raw)
    if scaled is not None:
        run.arrays["scaled"] = calibration.reliability(scaled)
    size = len(raw.labels)
    kept = np.unique(-(-np.arange(1, RISK_POINTS + 1) * size // RISK_POINTS))
    run.arrays |= {"coverage": kept / size, "risk": calibration.risks(raw)[kept - 1]}


def _record_norms(run: Run, arm: ArmRecord, record: SeedRecord, raw: Answers) -> None:
    """Record in `run` what the lengths of its weights and features show."""
    if record.weights is not None:
        run.arrays["weight_norm"] = lengths = norms_of(record.weights)
        if run.train_counts is not None:
            correlation = norms.rank_correlation(run.train_counts, lengths)
            run.estimates["weight_norm_correlation"] = Estimate(correlation)
    if run.norms is None or not all_finite(run.norms):
        return
    run.estimates["feature_norm"] = mean_of(run.norms)
    run.arrays["feature_norm"] = norms.class_means(run.norms, raw.labels, raw.class_count)
    if norms.common_norm(run.norms, arm.eps) is not None:
        return  # any order among them is rounding
    run.estimates["norm_error_auroc"] = auroc(run.norms, raw.correct)
    run.arrays["quintiles"] = norms.quintile_accuracy(run.norms, raw.correct)
    bias = None
    if arm.plain_linear:
        bias = np.zeros(raw.class_count) if record.bias is None else record.bias
    elif arm.plain_linear is None and record.test and record.weights is not None:
        bias = norms.linear_bias(record.test, record.weights)  # an audit's arrays have to show it
    if bias is not None:
        held_out = None if record.val is None else norms.feature_norms(record.val)
        if held_out is None or not len(held_out) or not all_finite(held_out):
            held_out = run.norms
        length = float(np.median(held_out))
        run.estimates |= norms.cost_of_normalising(raw, run.norms, bias, length, arm.eps)


def _record_angles(run: Run, weights: np.ndarray, test: Outputs, eps: float) -> np.ndarray | None:
    """Record the angles in `run`, and return each test example's top cosine."""
    of_weights, run.arrays["pairs"] = geometry.weight_angles(weights, eps)
    run.estimates |= of_weights
    if test.features is None:
        return None
    angles = geometry.example_angles(test.features, test.labels, weights, eps)
    for name, values in (("own", angles.own), ("nearest", angles.nearest)):
        run.estimates[f"{name}_angle"] = mean_of(values, ~np.isnan(values))
        run.arrays[name] = geometry.angle_counts(values)
    run.counts["no_direction"] = int((~has_direction(norms_of(test.features), eps)).sum())
    if test.features.shape[1] == 2:
        rows = sample_rows(np.flatnonzero(np.isfinite(test.features).all(axis=1)), PLANE_POINTS)
        run.arrays |= {"points": test.features[rows], "labels": test.labels[rows]}
        run.arrays["weights"] = weights
    return angles.top_cosine
