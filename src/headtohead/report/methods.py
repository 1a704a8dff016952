"""The methods paragraph. Each sentence is left out unless the results show that it is true."""

from headtohead.prose import counted, listed
from headtohead.report.findings import Findings, setting_label
from headtohead.report.tables.outcome import settings_text

_OPTIMISERS = {"sgd": "SGD", "adamw": "AdamW"}
_AUGMENTATIONS = {
    "crop": "random crops",
    "crop_flip": "random crops and flips",
    "resized_crop": "random resized crops",
}
# An arm's description already says these, and its bounds on the scale are in the table of arms.
_IN_DESCRIPTION = {
    *("head.normalise_features", "head.normalise_weights", "head.bias"),
    *("scale.policy", "scale.low", "scale.high", "loss.kind", "adjust"),
}


def methods(findings: Findings) -> str:
    parts = (_arms, _data, _encoder, _training, _tuning, _seeds, _intervals, _caveats, _software)
    return " ".join(filter(None, (part(findings) for part in parts)))


def _arms(findings: Findings) -> str:
    def described(name: str) -> str:
        arm = findings.arms[name]
        words = [text.rstrip(".") for text in (arm.get("description"), arm.get("note")) if text]
        return f"{name} ({'; '.join(words)})" if words else name

    others = [described(name) for name in findings.arms if name != findings.baseline]
    if not others:
        return f"We evaluated {described(findings.baseline)}."
    return f"We compared {listed(others)} with the baseline {described(findings.baseline)}."


def _data(findings: Findings) -> str:
    sizes = findings.data.get("sizes") or {}
    splits = {"train": "training", "val": "validation", "test": "test"}
    counts = [f"{sizes[key]:,} {word}" for key, word in splits.items() if sizes.get(key)]
    name = findings.data.get("name")
    text = f"The data{f' ({name})' if name else ''} had "
    text += f"{len(findings.classes):,} classes"
    text += f", with {listed(counts)} examples." if counts else "."
    if (ratio := findings.shared.get("dataset.imbalance_ratio") or 1) > 1:
        text += f" The training set was cut to a long tail with imbalance ratio {ratio:g}."
    return text


def _encoder(findings: Findings) -> str:
    shared = findings.shared
    name = shared.get("encoder.name") or shared.get("encoder.kind")
    if not name:
        return ""
    dimension = findings.data.get("dimension") or shared.get("encoder.dim")
    features = f"{dimension:,}-dimensional features" if dimension else "features"
    centred = ", centred on their training mean" if shared.get("encoder.centre") else ""
    if name == "identity":
        return f"The heads took the {features} as given{centred}."
    name += str(shared.get("encoder.depth") or "")
    state = "frozen" if shared.get("encoder.frozen") else "trained with the head"
    return f"The encoder ({name}, {state}) gave {features}{centred}."


def _fixed_setting(findings: Findings, name: str) -> str:
    """An optimiser's setting, where every arm was given it and ran with it."""
    value = findings.shared.get(f"optim.{name}")
    used = {(arm.get("chosen") or {}).get(name) for arm in findings.arms.values()}
    return f"{setting_label(name).lower()} {value:g}" if value and used == {value} else ""


def _schedule(findings: Findings) -> str:
    shared = findings.shared
    if not (schedule := shared.get("optim.schedule")):
        return ""
    text = f"a {schedule} learning-rate schedule"
    gamma, milestones = shared.get("optim.gamma"), shared.get("optim.milestones")
    if schedule == "step" and gamma and milestones:
        shares = listed([f"{100 * share:g}%" for share in milestones])
        text += f" (times {gamma:g} at {shares} of the run)"
    return text


def _training(findings: Findings) -> str:
    shared, protocol = findings.shared, findings.protocol
    if not protocol.get("epochs"):
        return ""
    text = f"Each run trained for {counted(protocol['epochs'], 'epoch')}"
    text += f" ({counted(protocol['steps'], 'step')})" if protocol.get("steps") else ""
    optimiser = shared.get("optim.name")
    momentum = shared.get("optim.momentum") if optimiser == "sgd" else None
    warmup, smoothing = shared.get("optim.warmup_epochs"), shared.get("loss.label_smoothing")
    augment = shared.get("augment")
    details = [
        optimiser and _OPTIMISERS.get(optimiser, optimiser),
        _fixed_setting(findings, "lr"),
        _fixed_setting(findings, "weight_decay"),
        momentum and f"momentum {momentum:g}",
        shared.get("batch_size") and f"batches of {shared['batch_size']}",
        _schedule(findings),
        warmup and f"{warmup:g} warm-up epoch{'' if warmup == 1 else 's'}",
        augment and augment != "none" and _AUGMENTATIONS.get(augment, augment),
        shared.get("sampling") == "class_balanced" and "class-balanced sampling",
        smoothing and f"label smoothing {smoothing:g}",
        shared.get("precision") and f"{shared['precision']} precision",
    ]
    stated = [detail for detail in details if detail]
    text += f", with {listed(stated)}." if stated else "."
    if (checkpoint := shared.get("checkpoint")) == "last":
        text += " The last epoch's model was tested."
    elif checkpoint:
        metric = findings.metric(checkpoint.removeprefix("best_"))
        text += f" The epoch with the best validation {metric.noun} was tested."
    for arm, differences in findings.having("differences").items():
        own = {key: value for key, value in differences.items() if key not in _IN_DESCRIPTION}
        if own:
            text += f" Unlike the baseline, {arm} used {settings_text(own)}."
    return text


def _tuning(findings: Findings) -> str:
    if findings.results.get("kind") == "audit":
        return "The models were trained elsewhere; only their saved outputs were analysed."
    trials = {name: arm.get("trials") or 0 for name, arm in findings.arms.items()}
    if not any(trials.values()):
        return "No setting was tuned."
    if len(set(trials.values())) == 1:
        text = f"Every arm had {counted(trials[findings.baseline], 'tuning trial')}"
    else:
        counts = [f"{count} for {name}" for name, count in trials.items()]
        text = f"The numbers of tuning trials differed ({listed(counts)})"
    searched = dict.fromkeys(name for each in findings.having("search").values() for name in each)
    if searched:
        common = [
            n for n in searched if all(n in (a.get("search") or {}) for a in findings.arms.values())
        ]
        words = [
            setting_label(n).lower() + ("" if n in common else " (where an arm tunes it)")
            for n in searched
        ]
        text += f" over {listed(words)}"
    return f"{text}, and settings were chosen by validation {findings.deciding.noun}."


def _seeds(findings: Findings) -> str:
    seeds = counted(findings.seed_count, "seed")
    if findings.results.get("kind") != "study":
        return f"Each arm was tested with {seeds}." if findings.seed_count else ""
    text = f"Each arm was then trained with {seeds}"
    text += " not used in tuning" if findings.having("trials") else ""
    return text + "; arms with the same seed shared their random streams."


def _intervals(findings: Findings) -> str:
    count, metric = len(findings.listed("comparisons")), findings.deciding
    if not count:
        return ""
    groups = findings.data.get("test_groups")
    sample = f"the {groups:,} test groups" if groups else "test examples"
    sources = f"over seeds and over {sample}" if findings.seed_count > 1 else f"over {sample} only"
    text = (
        f"Differences in test {metric.noun} are paired, and their {findings.level} intervals "
        f"count the variance {sources}"
    )
    text += f", with a Bonferroni correction for {count} comparisons." if count > 1 else "."
    if (tolerance := findings.results.get("tolerance")) and not findings.listed("unmatched"):
        unit = {"rate": " percentage point", "nats": " nat"}.get(metric.unit, "")
        size = tolerance * metric.factor
        unit += "s" if unit and size != 1 else ""
        text += f" An interval within ±{size:g}{unit} counted as equivalence."
    return text


def _caveats(findings: Findings) -> str:
    sentences = [
        f"{counted(len(seeds), 'seed')} of {arm} diverged."
        for arm, seeds in findings.having("diverged_seeds").items()
    ]
    if failures := findings.listed("failures"):
        sentences.append(f"{counted(len(failures), 'run')} failed.")
    if findings.listed("unmatched"):
        sentences.append("The arms were not treated alike, so no verdict was drawn.")
    if planned := findings.planned:
        sentences.append(
            f"The planned study had {counted(len(planned['arms']), 'arm')}, "
            f"{counted(planned['seeds'], 'seed')} and "
            f"{counted(planned['trials'], 'trial')}; it was changed after the test set was "
            "seen, so all other results are exploratory."
        )
    return " ".join(sentences)


def _software(findings: Findings) -> str:
    versions = findings.protocol.get("versions") or {}
    used = {"headtohead": findings.results.get("version"), "PyTorch": versions.get("torch")}
    names = [f"{name} {version}" for name, version in used.items() if version]
    return f"We used {listed(names)}." if names else ""
