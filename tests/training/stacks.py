from dataclasses import replace

from headtohead.training.devices import numerics
from headtohead.training.loop import Stack


def new_stack(study, runs, **runtime):
    data = study.bench.inputs(runs[0].recipe).training
    return Stack(runs, data, replace(study.request.runtime, **runtime))


def train(stack, epochs=None):
    with numerics(stack.data.device, deterministic=True):
        while not stack.finished and stack.epoch != epochs:
            list(stack.train_epoch())
            stack.close_epoch()
    return stack


def weights(stack):
    """Each member's state, by its spec."""
    return {repr(b.specs[member]): b.member_state(member) for b, member, _ in stack.members()}
