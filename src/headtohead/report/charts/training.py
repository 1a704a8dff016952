"""Training epoch by epoch, and results against a fixed scale."""

from headtohead.prose import listed
from headtohead.report.charts.model import Axis, Chart, Guide, Key, Panel, Series
from headtohead.report.charts.parts import arm_keys, drawn, mean_and_range, spans_decades
from headtohead.report.findings import Findings, Record, dig

BEFORE = "before adjustment"
_FEWEST_SCALES = 3
_AGAINST_SCALE = ("accuracy", "nll", "ece", "nll_scaled", "ece_scaled")


def curves(findings: Findings) -> Chart | None:
    deciding = findings.deciding
    score = (
        deciding
        if drawn(findings, "curves", f"val_{deciding.name}")
        else findings.metric("accuracy")
    )
    quantities = {
        "train_loss": ("Training loss", 1),
        "val_loss": ("Validation loss", 1),
        f"val_{score.name}": (f"Validation {score.noun}{score.level_unit}", score.factor),
        "scale": ("Scale", 1),
        "weight_norm": ("Class-weight norm", 1),
    }
    panels = []
    for name, (label, factor) in quantities.items():
        series = [
            _curve(findings, arm, name, c)
            for arm, c in drawn(findings, "curves", name).items()
            if any(value is not None for value in c["mean"])
        ]
        if series:
            log = factor == 1 and spans_decades(value for each in series for value in each.y)
            panels.append(
                Panel(Axis("Epoch", whole=True), Axis(label, factor, log), series, height=0.85)
            )
    if not panels:
        return None
    caption = (
        "The final runs: lines are means, and bands span the seeds. A validation curve still "
        "improving at its end asks for more epochs. Training losses of different objectives, such "
        "as those with a margin, cannot be compared."
    )
    adjusted = [arm for arm in drawn(findings, "curves") if arm in findings.having("adjust")]
    if adjusted:
        caption += (
            f" The curves of {listed(adjusted)} precede the adjustment, which is made after "
            "training, so they do not end at the reported scores."
        )
    if findings.shared.get("checkpoint", "last") != "last":
        caption += " The tested model is that of the best epoch, which need not be the last."
    if findings.shared.get("precision", "float32") != "float32":
        caption += " Curves are in the precision of training, and reported scores in float32."
    keys = [
        Key(f"{arm}, {BEFORE}" if arm in adjusted else arm, "path", arm)
        for arm in drawn(findings, "curves")
    ]
    return Chart("Training", caption, panels, keys, (2, 3))


def _curve(findings: Findings, arm: str, name: str, curve: Record) -> Series:
    epochs = range(1, len(curve["mean"]) + 1)
    labels = [BEFORE] * len(epochs) if arm in findings.having("adjust") else []
    return Series("line", name, epochs, curve["mean"], arm, curve["low"], curve["high"], labels)


def against_scale(findings: Findings) -> Chart | None:
    scales, policies = findings.having("scale"), findings.having("scale_policy")
    fixed = [
        arm
        for arm in sorted(scales, key=scales.__getitem__)
        if policies.get(arm) == "fixed" and not dig(findings.arms, arm, "search", "scale")
    ]
    if len({scales[arm] for arm in fixed}) < _FEWEST_SCALES:
        return None
    learned = [arm for arm in scales if policies.get(arm) == "learned"]
    baseline = [findings.baseline] if findings.baseline not in scales else []
    panels = [
        _scale_panel(findings, name, fixed, learned, baseline)
        for name in filter(findings.measured, _AGAINST_SCALE)
    ]
    caption = (
        "Test results against a fixed scale, raw and after temperature scaling; bars span the "
        "seeds, and each point has its arm's colour. A learned scale stands where it ended. What "
        "temperature scaling removes was only a matter of confidence."
    )
    keys = [
        Key("fixed scale"),
        *arm_keys(learned, "winner"),
        *(Key(a, "dotted", a) for a in baseline),
    ]
    return Chart("Results against the scale", caption, panels, keys, (2, 3))


def _scale_panel(
    findings: Findings, name: str, fixed: list[str], learned: list[str], baseline: list[str]
) -> Panel:
    scales, metric = findings.having("scale"), findings.metric(name)
    means = {arm: findings.stat(arm, name).get("mean") for arm in (*fixed, *learned, *baseline)}
    stats = mean_and_range([findings.stat(arm, name) for arm in fixed])
    along = [scales[arm] for arm in fixed]
    series = [
        Series("path", "fixed scale", along, labels=fixed, **stats),
        *(Series("path", "one arm", [scales[arm]], [means[arm]], arm) for arm in fixed),
        *(Series("winner", "learned scale", [scales[arm]], [means[arm]], arm) for arm in learned),
    ]
    guides = [
        Guide("y", "baseline", mean, arm=arm, dotted=True)
        for arm in baseline
        if (mean := means[arm]) is not None
    ]
    x = Axis("Scale", log=True, ticks=sorted(set(along)))
    y = Axis(metric.heading, metric.factor, log=spans_decades(means.values()))
    return Panel(x, y, series, guides=guides, height=0.85)
