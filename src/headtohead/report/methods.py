"""The methods paragraph. Each sentence is left out unless the results show that it is true."""

import re
from collections.abc import Callable, Iterator

from headtohead.prose import counted, join_and
from headtohead.report import digits, names
from headtohead.report.names import join_phrases, key_noun, sentences, the_heads
from headtohead.report.overview import Overview
from headtohead.report.view import HOLDS_FOR, View
from headtohead.spec.fields import Flag, has_flag
from headtohead.spec.run import Recipe
from headtohead.spec.study import FOLDS

_NUMBER_WORDS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_SAMPLING = {"class_balanced": "class-balanced sampling", "instance": "ordinary sampling"}
_AUGMENTATIONS = {
    "crop": "random crops",
    "crop_flip": "random crops and flips",
    "resized_crop": "random resized crops",
}


def methods(view: View) -> str:
    """Return the paragraph for one study."""
    view = view.printed()
    return sentences(*(part(view) for part in (_heads, *_PROCEDURE, _caveats, _software)))


def sweep_methods(overview: Overview) -> str:
    """Return the paragraph for several studies: what was varied, then what they have in common."""
    overview = overview.printed()

    def in_all(part: Callable[[View], str]) -> str:
        """Return one part of the paragraph, worded to be true of all the studies."""
        studies_by_text: dict[str, list[str]] = {}
        for study, view in overview.studies.items():
            studies_by_text.setdefault(part(view), []).append(study)
        if len(studies_by_text) == 1:
            return next(iter(studies_by_text))
        if part in _IN_GENERAL:
            return _IN_GENERAL[part](overview)
        cases = (
            f"{overview.where(studies, noun='experiment')}, {names.in_sentence(text)}"
            for text, studies in studies_by_text.items()
            if text
        )
        return " ".join(map(names.capitalised, cases))

    return sentences(
        in_all(_heads),
        _design(overview),
        *map(in_all, _PROCEDURE),
        _pooling(overview),
        *map(in_all, (_caveats, _software)),
    )


def _count(count: int, noun: str) -> str:
    """Return the count and the noun, with a count under ten as a word."""
    number, _, plural = counted(count, noun).partition(" ")
    return f"{_NUMBER_WORDS[count] if count < len(_NUMBER_WORDS) else number} {plural}"


def _design(overview: Overview) -> str:
    varied = [
        f"the {factor.noun} ({join_and([factor.text(level) for level in factor.levels])})"
        for factor in overview.factors
        if factor.key != "study"
    ]
    varying = f", varying {join_and(varied)}" if varied else ""
    experiments = _count(len(overview.studies), "experiment")
    return sentences(f"We ran {experiments}{varying}.", overview.following_note)


def _data_in_general(overview: Overview) -> str:
    views = overview.studies.values()
    classes = digits.count_range([len(view.classes) for view in views])
    tested = digits.count_range([view.data.sizes.test or 0 for view in views])
    lead = f"All used {overview.data_label}, with" if overview.data_label else "The data sets had"
    return f"{lead} {classes} classes and {tested} test examples."


def _encoders_in_general(overview: Overview) -> str:
    encoders = [view.recipe.encoder for view in overview.studies.values()]
    if all(encoder.frozen for encoder in encoders):
        return "All encoders were pretrained and frozen."
    if all(encoder.kind == "identity" and not encoder.dim for encoder in encoders):
        return "The heads were applied directly to the input features."
    if any(encoder.frozen or encoder.kind is None for encoder in encoders):
        return "Encoders that were not frozen were trained jointly with each head."
    kind = overview.common(lambda view: view.encoder_label)
    return names.titled("Each head was trained jointly with its own encoder", kind) + "."


def _ranges_in_general(overview: Overview) -> str:
    arms = [arm for view in overview.studies.values() for arm in view.arms.values()]
    tuned = dict.fromkeys(f"the {key_noun(key, {})}" for arm in arms for key in arm.search)
    return f"We tuned {join_and(list(tuned))}, with separate ranges for each experiment."


def _pooling(overview: Overview) -> str:
    if not overview.pooled:
        return "The intervals are not corrected for the number of experiments."
    withheld = {study for result in overview.pooled for study in result.withheld_studies}
    corrected = ", again Bonferroni-corrected" if len(overview.pooled) > 1 else ""
    return sentences(
        f"To pool over the {_count(len(overview.by_data_set), 'data set')}, we averaged each "
        "head's differences within each data set, and then took the unweighted mean over data "
        f"sets. Its {overview.level} confidence interval is the wider of a t interval over data "
        f"sets and a normal interval based on the variances within experiments{corrected}. We "
        "also report a prediction interval for the difference on a new data set.",
        withheld
        and f"Because {_count(len(withheld), 'experiment')} did not pass our checks of the data "
        "and the training, we pooled both with and without the affected comparisons, and drew a "
        "conclusion only where the two agreed.",
    )


def _heads(view: View) -> str:
    def described(name: str) -> str:
        label = view.label(name)
        description = (view.arms[name].description or "").rstrip(".")
        remarks = ["the baseline"] if name == view.baseline and len(view.arms) > 1 else []
        if not description:
            return names.titled(label, "".join(remarks))
        # Tables use the label, so give it wherever the description does not make it evident.
        if not all(word in description.lower() for word in re.findall(r"\w+", label.lower())):
            remarks.insert(0, f"“{label}”")
        article = "an" if description[0] in "aeiou" else "a"
        return names.titled(f"{article} {description}", ", ".join(remarks))

    heads = [described(name) for name in view.arms if name not in view.probed_encoders]
    if len(heads) == 1:
        return f"We evaluated {heads[0]}."
    if len(heads) == 2:
        return f"We compared {heads[0]} against {heads[1]}."
    return f"We compared {_count(len(heads), 'classifier')}: {join_phrases(heads)}."


def _data(view: View) -> str:
    sizes = view.data.sizes
    classes = counted(len(view.classes), "class")
    if view.few_shot:
        return (
            f"We divided the classes of {view.data_label} into disjoint sets for training, "
            f"validation and testing, and tested on {classes} ({sizes.test:,} examples) in total."
        )
    has_folds = view.results.scope == "splits"
    counts = {"training": sizes.train, "validation": sizes.val}
    if not has_folds:
        counts["test"] = sizes.test
    split = join_and([f"{size:,} {name}" for name, size in counts.items() if size]) + " examples"
    if has_folds:
        split = f"about {split} in each repeat and {sizes.test:,} test examples in total"
    return f"We used {view.data_label} ({classes}), with {split}."


def _thinning(view: View) -> str:
    """Describe how the training set was reduced or corrupted on purpose."""
    ratio = view.dataset.imbalance_ratio or 1
    noise = view.dataset.label_noise
    per_class = view.dataset.per_class
    return sentences(
        ratio > 1
        and f"We subsampled the training set to a long tail of imbalance ratio {ratio:g}.",
        per_class and f"We trained on at most {_count(per_class, 'example')} per class.",
        noise
        and f"We replaced {100 * noise:g}% of the training and validation labels with other "
        "classes, drawn uniformly.",
    )


def _preparation(view: View) -> str:
    steps = []
    if view.dataset.missing == "impute":
        steps.append("imputed missing values")
    if view.dataset.standardise is True:
        steps.append("standardised the numeric columns")
    return f"We {join_and(steps)}, using statistics of the training split." if steps else ""


def _encoder(view: View) -> str:
    encoder = view.recipe.encoder
    if not view.encoder:
        return ""
    dimension = view.data.dimension or encoder.dim
    size = f"{dimension:,}-dimensional " if dimension else ""
    centred = ", centred on their training mean" if encoder.centre else ""
    if encoder.kind == "identity" and not encoder.dim:
        return f"The heads were applied directly to the {size}input features{centred}."
    name = "one linear layer" if encoder.kind == "identity" else view.encoder_label
    if details := list(_architecture(view)):
        name += f" with {join_and(details)}"
    if encoder.frozen:
        return f"The heads were applied to {size}features from a frozen encoder ({name}){centred}."
    text = f"Each head was trained jointly with its own encoder ({name})"
    return f"{text}, which produced {size}features{centred}."


def _architecture(view: View) -> Iterator[str]:
    encoder = view.recipe.encoder
    if encoder.channels:
        yield f"convolutions of {join_and(list(map(str, encoder.channels)))} channels"
    if encoder.hidden:
        layers = "a hidden layer" if len(encoder.hidden) == 1 else "hidden layers"
        yield f"{layers} of {join_and(list(map(str, encoder.hidden)))} units"
    if encoder.dropout:
        yield f"dropout {encoder.dropout:g}"
    if encoder.image_size:
        yield f"inputs of {encoder.image_size} × {encoder.image_size} pixels"
    if encoder.prompt:
        yield f"the prompt “{encoder.prompt}”"
    if view.encoder_parameters and not encoder.frozen:
        yield counted(view.encoder_parameters, "trainable parameter")


def _task(view: View) -> str:
    task = view.results.task
    if task and task.rules.episodic:
        shots = join_and([f"{count}-shot" for count in task.shots])
        if_several = " each, and averaged their scores" if len(task.shots) > 1 else ""
        return (
            f"We evaluated {task.ways}-way {shots} classification, with up to {task.queries} "
            f"queries per class, on {task.episodes:,} episodes{if_several}. Each head was fitted "
            "from scratch in every episode, and tuned on episodes from the validation classes."
        )
    if task and task.rules.stepwise:
        sizes = f" of {join_and(list(map(str, task.step_sizes)))}" if task.step_sizes else ""
        order = "a fixed order" if task.order else "an order drawn for each seed"
        return (
            f"Classes arrived in {_count(task.steps, 'step')}{sizes}, in {order}, and we kept "
            f"{_count(task.memory, 'example')} of each old class. Tuning used validation examples "
            "of all classes."
        )
    return ""


def _fitting(view: View) -> str:
    """Describe how the heads were fitted: in closed form, by the solver or by SGD."""
    protocol = view.results.protocol
    closed = list(view.having(lambda arm: arm.method not in ("sgd", "lbfgs")))
    in_closed_form = closed and f"We computed {the_heads(closed, view.labels)} in closed form."
    heads = "the other heads" if closed else "each head"
    if not protocol or len(closed) == len(view.arms):
        return sentences(in_closed_form)
    if view.solved:
        return sentences(
            in_closed_form,
            f"We fitted {heads} by minimising the training loss with L-BFGS. Heads with "
            "normalised weights were regularised by their scale, and all others by an L2 penalty.",
            view.twin_note,
        )
    text = f"We trained {heads} for {_count(protocol.epochs, 'epoch')}"
    if task := view.results.task:
        text += " per episode" if task.rules.episodic else ""
        text += " per step" if task.rules.stepwise else ""
    if details := list(_recipe(view)):
        text += f" using {join_and(details)}"
    checkpoint = view.recipe.checkpoint
    if checkpoint == "last" and not task:
        text += ", and tested the final model"
    elif checkpoint not in (None, "last"):
        metric = view.metric(checkpoint.removeprefix("best_"))
        text += f", and tested the checkpoint with the best validation {metric.noun}"
    return sentences(in_closed_form, f"{text}.")


def _recipe(view: View) -> Iterator[str]:
    """Yield what every arm was trained with."""
    recipe = view.recipe
    optim = recipe.optim
    if optim.name:
        has_momentum = optim.name == "sgd" and optim.momentum
        name = view.label(optim.name)
        yield f"{name} with momentum {optim.momentum:g}" if has_momentum else name
    for setting, value in (("lr", optim.lr), ("weight_decay", optim.weight_decay)):
        if value and all(arm.chosen.get(setting) == value for arm in view.arms.values()):
            yield f"{key_noun(setting, view.labels)} {value:g}"
    if recipe.batch_size:  # an episode may have fewer examples
        yield f"batches of {'up to ' if view.results.task else ''}{recipe.batch_size}"
    if optim.schedule == "step" and optim.gamma and optim.milestones:
        shares = join_and([f"{100 * share:g}%" for share in optim.milestones])
        yield f"a learning rate multiplied by {optim.gamma:g} at {shares} of training"
    elif optim.schedule:
        yield f"a {optim.schedule} learning-rate schedule"
    if epochs := optim.warmup_epochs:
        yield "one warm-up epoch" if epochs == 1 else f"{epochs:g} warm-up epochs"
    if recipe.augment not in (None, "none"):
        yield _AUGMENTATIONS.get(recipe.augment, recipe.augment)
    if recipe.sampling == "class_balanced":
        yield _SAMPLING[recipe.sampling]
    if recipe.loss.label_smoothing:
        yield f"label smoothing of {recipe.loss.label_smoothing:g}"
    if recipe.precision not in (None, "float32"):
        yield f"{recipe.precision} precision"


def _treatments(view: View) -> str:
    """Describe how arms were trained differently, beyond what their descriptions say."""
    parts = []
    for arm, differences in view.having(lambda arm: arm.differences).items():
        changes = [
            _SAMPLING[value] if key == "sampling" else names.setting_phrase(key, value, view.labels)
            for key, value in differences.items()
            if not _in_description(key)
        ]
        if changes:
            head = the_heads([arm], view.labels)
            parts.append(f"Unlike the baseline, {head} used {join_and(changes)}.")
    if adjusted := view.having(lambda arm: arm.adjust and arm.adjust != "nearest_mean"):
        heads = the_heads(adjusted, view.labels)
        parts.append(f"For {heads}, we chose the strength of the adjustment on validation data.")
    return sentences(*parts)


def _in_description(key: str) -> bool:
    """Return whether an arm's description already says what this setting does."""
    names_code = key.endswith((".own.target", ".own.source"))
    is_named = key in ("adjust", "head.start", "head.closed_form")
    return names_code or is_named or has_flag(Recipe, key, Flag.DESCRIBED)


def _tuning(view: View) -> str:
    protocol = view.results.protocol
    if view.results.kind == "audit" or not protocol:
        return "The models were trained elsewhere, and we analysed only their saved outputs."
    trials = {name: arm.trials for name, arm in view.arms.items()}
    if not any(trials.values()):
        return "No hyperparameter was tuned."
    chose = f"chose the one with the best validation {view.selecting.noun}"
    for name, arm in view.arms.items():
        if arm.trials and arm.select_by and arm.select_by != view.selecting.name:
            chose += f" ({view.metric(arm.select_by).noun} for {the_heads([name], view.labels)})"
    if view.solved:
        if view.selecting.name == "nll":
            chose += ", counting half a mistake more than were seen"
        return (
            f"For each head we searched a grid of {_count(protocol.trials, 'log-spaced setting')}, "
            f"from the strongest regularisation to the weakest, and {chose}. The search stopped "
            "after three successively worse settings. It continued past an end of the grid if the "
            "score was still improving there."
        )
    if len(set(trials.values())) > 1:
        counts = join_and([f"{count} for {view.spoken(name)}" for name, count in trials.items()])
        return f"We tried different numbers of hyperparameter settings ({counts}), and {chose}."
    drawn = ", drawn on a log scale from a Sobol sequence" if view.results.kind == "study" else ""
    settings = _count(trials[view.baseline], "hyperparameter setting")
    text = f"For each head we tried {settings}{drawn}, and {chose}."
    if protocol.tuning == "halving":
        text += " Every setting ran for a quarter of the epochs, and the best quarter ran in full."
    return text


def _ranges(view: View) -> str:
    """Give each range once, in a sentence for each set of arms that share ranges."""
    is_study = view.results.kind == "study"
    heads = [arm for arm in view.arms if arm not in view.probed_encoders]
    arms_by_range: dict[str, list[str]] = {}
    for arm in (arm for arm in heads if view.arms[arm].trials):
        for setting, span in view.arms[arm].search.items():
            ends = digits.with_powers(digits.span(span.low, span.high))
            text = f"the {key_noun(setting, view.labels)} from {ends}"
            text += " (on a linear scale)" if is_study and not span.log else ""
            arms_by_range.setdefault(text, []).append(arm)
    by_lead: dict[str, list[str]] = {}
    for text, arms in sorted(arms_by_range.items(), key=lambda item: -len(item[1])):
        lead = "We" if len(arms) == len(heads) else f"For {the_heads(arms, view.labels)}, we"
        by_lead.setdefault(lead, []).append(text)
    return " ".join(f"{lead} varied {join_and(ranges)}." for lead, ranges in by_lead.items())


def _final_runs(view: View) -> str:
    seeds = view.seed_count // view.repeat_count
    if view.results.kind != "study":
        return f"Each model was tested with {_count(seeds, 'seed')}." if seeds else ""
    if view.solved:
        return ""
    text = f"We trained each head with {_count(seeds, 'seed')}"
    if view.having(lambda arm: arm.trials):
        text = f"We then retrained each head at its chosen setting with {_count(seeds, 'new seed')}"
    return f"{text}. All heads shared the same seeds and data order."


def _second_stage(view: View) -> str:
    stages = list(view.having(lambda arm: arm.second).values())
    if not stages:
        return ""
    probes = view.probes and join_and([view.spoken(probe) for probe in view.probes])
    trained = next((stage for stage in stages if stage.method == "sgd"), None)
    how = f"trained for {_count(trained.epochs, 'epoch')}" if trained else "fitted with L-BFGS"
    trials = _count((trained or stages[0]).trials, "tuning trial")
    return sentences(
        probes and f"We froze each trained encoder, and fitted {probes} probes to its features.",
        f"Heads on frozen features were {how}, with {trials} of their own.",
    )


def _repeats(view: View) -> str:
    if view.repeat_count == 1 or view.results.scope == "one_split":
        return ""
    times = "twice" if view.repeat_count == 2 else _count(view.repeat_count, "time")
    folds = _count(FOLDS, "fold") + (" of classes" if view.few_shot else ", stratified by class")
    how = "keeping the test set and redrawing any other split that was not given"
    if view.results.scope == "splits":
        how = f"testing each time on one of {folds}"
    return f"We ran this whole procedure {times}, {how}."


def _intervals(view: View) -> str:
    metric = view.deciding
    if not view.results.comparisons:
        return ""
    examples = "groups of test examples" if view.data.test_groups else "test examples"
    sources = ["test classes" if view.few_shot else examples]
    if view.run_count > 1:
        sources.append("repeats" if view.repeat_count > 1 else "seeds")
    text = (
        f"We report each head's paired difference from the baseline in test {metric.noun}. The "
        f"{view.level} confidence intervals are t intervals that account for variation across "
        f"{join_and(sources)}"
    )
    if view.widened_for > 1:
        text += f", are Bonferroni-corrected for {_count(view.widened_for, 'comparison')}"
    text += f", and hold for {HOLDS_FOR[view.results.scope]}."
    if view.results.tolerance and not view.results.unmatched:
        size = view.results.tolerance * metric.factor
        unit = {"rate": " percentage point", "nats": " nat"}.get(metric.unit, "")
        unit += "s" if unit and size != 1 else ""
        text += f" We consider two heads equivalent if the interval lies within ±{size:g}{unit}."
    return text


def _caveats(view: View) -> str:
    failures = view.results.failures
    return sentences(
        *view.divergences,
        failures and f"Errors stopped {_count(len(failures), 'run')}.",
        view.results.unmatched and "The heads were not treated equally, so we draw no conclusion.",
        view.planned
        and f"The planned comparison had {_count(len(view.headline_arms), 'head')}, "
        f"{view.planned_budget}. We changed it after seeing the test results, so all other "
        "results are exploratory.",
    )


def _software(view: View) -> str:
    versions = view.results.protocol.versions if view.results.protocol else {}
    analysed = f"analysed the results with headtohead {view.results.version}"
    if torch_version := versions.get("torch"):
        return f"We trained with PyTorch {torch_version.partition('+')[0]}, and {analysed}."
    return f"We {analysed}."


# The paragraph's parts, in order. Each returns its sentences, or "" if it does not apply.
_PROCEDURE = (
    _data,
    _thinning,
    _preparation,
    _encoder,
    _task,
    _fitting,
    _treatments,
    _tuning,
    _ranges,
    _final_runs,
    _second_stage,
    _repeats,
    _intervals,
)
# Where studies differ in these parts, their own numbers would be too many to list.
_IN_GENERAL: dict[Callable[[View], str], Callable[[Overview], str]] = {
    _data: _data_in_general,
    _thinning: lambda _: "",  # the design names what was varied
    _encoder: _encoders_in_general,
    _ranges: _ranges_in_general,
}
