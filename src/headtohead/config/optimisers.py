"""What `optim=auto` means for a command, and what `optim=lbfgs` refuses."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from headtohead.errors import InputError
from headtohead.prose import join_and
from headtohead.spec.study import ArmSpec, OptimiserChoice, Request

# Keys that have always been about SGD. A command that gives one goes on meaning SGD.
_RELEASED_KEY = re.compile(
    r"epochs|second_epochs|batch_size|tuning|(arms\.[^.]+\.(second\.)?)?"
    r"(checkpoint|optim\.(?!name$|penalty$).+|search\.(?!(penalty|shrinkage)(\.low|\.high)?$).+)"
)
_USED_BY_THE_SOLVER = re.compile(r"(.*\.)?search\.(?!(lr|weight_decay)\b).+")
_OF_THE_SECOND_STAGE = re.compile(r"second_epochs|arms\.[^.]+\.second\..+")


def with_optimisers(
    request: Request, typed: Collection[str], preset: Collection[str], comparing: bool
) -> Request:
    """Return `request`, with the choice between SGD and the solver for each of its stages.

    `typed` are the keys of the command, and `preset` those that a config file gives a value.
    """
    arms = request.study.arms
    typed = list(filter(_RELEASED_KEY.fullmatch, typed))
    preset = [key for key in preset if _RELEASED_KEY.fullmatch(key) and key not in typed]
    choices: list[OptimiserChoice] = []
    sgd_asked_for = []  # the stages for which a key asks for SGD
    for index in range(max(len(arm.stages) for arm in arms)):
        stages = request.study.stage(index)
        sgd_key = _given_for_sgd(stages, [*typed, *preset])
        obstacle = _first_obstacle(stages, asked=False)
        if any(stage.recipe.optim.name == "lbfgs" for stage in stages):
            if any(stage.second for stage in stages) and not stages[0].recipe.encoder.fixed:
                choice = OptimiserChoice(False, "the encoder is trained")
            else:
                after_sgd = bool(choices) and not choices[0].solved
                choice = _asked_for(stages, typed, preset, after_sgd)
        elif not comparing:
            choice = OptimiserChoice(False, "train uses SGD unless it is told otherwise")
        elif sgd_key:
            choice = OptimiserChoice(False, f"{sgd_key} is given")
            sgd_asked_for.append(index)
        elif obstacle:
            choice = OptimiserChoice(False, obstacle)
        elif not request.study.trials:
            choice = OptimiserChoice(False, "trials=0 is given")
        else:
            choice = OptimiserChoice(True, "the features are fixed and every arm can be solved")
        choices.append(choice)
    request = replace(request, optimisers=tuple(choices))
    for index in sgd_asked_for:
        request = request.with_sgd(index, choices[index].reason)
    return _without_idle_penalty(request)


def alike_in_a_sweep(requests: Sequence[Request]) -> list[Request]:
    """Return the requests, with SGD for any stage in which one of them needs it."""
    reasons: dict[int, str] = {}  # by stage, why the first study that needs SGD does
    for request in requests:
        for index, choice in enumerate(request.optimisers):
            if not choice.solved:
                reasons.setdefault(index, f"in another study of the sweep, {choice.reason}")
    changed = []
    for request in requests:
        for index, choice in enumerate(request.optimisers):
            if choice.solved and index in reasons:
                request = request.with_sgd(index, reasons[index])
        changed.append(_without_idle_penalty(request))
    return changed


def _given_for_sgd(stages: Sequence[ArmSpec], keys: Sequence[str]) -> str | None:
    """Return the first thing given that asks for SGD or AdamW, if any."""
    named = [f"optim={s.recipe.optim.name}" for s in stages if s.recipe.optim.name != "auto"]
    return next(iter([*named, *keys]), None)


def _asked_for(
    stages: Sequence[ArmSpec], typed: Sequence[str], preset: Sequence[str], after_sgd: bool
) -> OptimiserChoice:
    """Check a stage for which the solver was asked for. `after_sgd`: the stage before uses SGD."""

    def idle(keys: Sequence[str]) -> list[str]:
        """Return the keys that no stage would use."""
        keys = [key for key in keys if not after_sgd or _OF_THE_SECOND_STAGE.fullmatch(key)]
        return [key for key in keys if not _USED_BY_THE_SOLVER.fullmatch(key)]

    for stage in stages:
        name = stage.recipe.optim.name
        if name not in ("auto", "lbfgs") and not after_sgd:
            raise InputError(
                f"Arm {stage.name} uses {name} and another uses lbfgs, which would compare the "
                "optimisers and not the heads. Set optim= once, for all arms."
            )
    if obstacle := _first_obstacle(stages, asked=True):
        raise InputError(f"optim=lbfgs cannot be used, because {obstacle}. Use optim=sgd.")
    if refused := idle(typed):
        raise InputError(
            f"{refused[0]} is a setting of SGD, which optim=lbfgs would ignore. Leave one of the "
            "two out. The solver's settings are trials, search.penalty and optim.penalty."
        )
    reason = "optim=lbfgs is given"
    if ignored := idle(preset):
        reason += f"; it ignores the preset's {join_and(ignored)}"
    return OptimiserChoice(True, reason)


def _first_obstacle(stages: Sequence[ArmSpec], asked: bool) -> str | None:
    """Return why some arm cannot be solved; or unless the solver was `asked` for, should not be."""
    for stage in stages:
        recipe = stage.recipe
        arm = f"arm {stage.name}" if len(stages) > 1 else "the head"
        policy = recipe.scale.policy if recipe.scale else None
        varied = [stage.key_of(name) for name in stage.search.keys() - {"lr", "weight_decay"}]
        if not recipe.encoder.fixed:
            return "the encoder is trained"
        if recipe.task:
            return f"task={recipe.task.kind} trains its heads in its own way"
        if recipe.head.closed_form:
            continue
        if stage.name in ("linear_untuned", "cosine_untuned"):  # a path would tune it
            return f"{arm} stands for a habitual recipe of SGD"
        if policy in ("scheduled", "adacos_dynamic"):
            return f"{arm} changes its scale in the course of training"
        if any(key.startswith("optim.") and key != "optim.penalty" for key in varied):
            return f"{arm} tunes a setting of SGD"
        if recipe.head.start != "random":
            return f"{arm} sets head.start, which matters only to SGD"
        if recipe.loss.reweight_after is not None:
            return f"{arm} changes its loss in the course of training"
        if asked:
            continue
        if recipe.head.own or recipe.loss.own:
            return f"{arm} has your own head or loss, which only optim=lbfgs would solve"
        if policy and "scale" not in stage.search and not recipe.head.factors_only:
            return f"the scale of {arm} is not tuned, so nothing would regularise it"
    return None


def _without_idle_penalty(request: Request) -> Request:
    """Return `request`, unless it gives a penalty that no stage would use."""
    if any(choice.solved for choice in request.optimisers):
        return request
    reason = request.optimisers[0].reason
    for stage in (stage for arm in request.study.arms for stage in arm.stages):
        searched = "optim.penalty" in map(stage.key_of, stage.search)
        if searched or stage.recipe.optim.penalty != "auto":
            raise InputError(
                f"{'search' if searched else 'optim'}.penalty is a setting of the solver, and this "
                f"would use SGD, because {reason}. Add optim=lbfgs, or use weight_decay instead."
            )
    return request
