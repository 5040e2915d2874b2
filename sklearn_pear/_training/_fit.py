"""A fit, from the training data to the fitted model. Each of its steps has a file of its own."""

from collections.abc import Iterator, Sequence

from sklearn_pear._threads import LARGE_TABLE, threads_for
from sklearn_pear._training._agreement import train_agreement
from sklearn_pear._training._build import build_network
from sklearn_pear._training._data import TrainingData
from sklearn_pear._training._finish import finish
from sklearn_pear._training._fitted import FittedModel
from sklearn_pear._training._linearisation import Linearisation
from sklearn_pear._training._main_effects import RefitMainEffects
from sklearn_pear._training._net import ConsensusNet, make_net
from sklearn_pear._training._recipe import resolve_recipe
from sklearn_pear._training._schedule import Recipe
from sklearn_pear._training._teacher import Teacher, fit_teacher

Trained = tuple[FittedModel, ConsensusNet]


def fit_model(data: TrainingData) -> Trained:
    teacher = fit_teacher(data)
    recipe = resolve_recipe(data, teacher)
    net = fit_task(data, teacher, recipe)
    if recipe.second_phase:
        train_agreement(net, data, recipe, Linearisation.of(net, data, teacher, recipe))
    return finish(net, data, recipe), net


def fit_models(data: TrainingData, lambdas: Sequence[float]) -> Iterator[Trained]:
    """What `fit_model` gives at each lambda below 1, with the teacher and first phase run once."""
    teacher = fit_teacher(data)
    first_phase = None
    linearisation = None
    for value in lambdas:
        candidate = data.at_lambda(value)
        recipe = resolve_recipe(candidate, teacher)
        if recipe.first_phase.has_consensus:
            net = fit_task(candidate, teacher, recipe)
        else:
            first_phase = first_phase or fit_task(candidate, teacher, recipe)
            net = first_phase.copy_for(candidate, recipe)
        if recipe.second_phase:
            linearisation = linearisation or Linearisation.of(net, candidate, teacher, recipe)
            train_agreement(net, candidate, recipe, linearisation)
        yield finish(net, candidate, recipe), net


def fit_task(data: TrainingData, teacher: Teacher, recipe: Recipe) -> ConsensusNet:
    """The first phase: the network learns the teacher's soft targets, or the labels."""
    with threads_for(data.all_rows.matrix.size, LARGE_TABLE):
        network = build_network(data, teacher)
    net = make_net(network, data, recipe)
    rows = net.tensor_rows(data.training, data.validation)
    if teacher.mixed is not None and teacher.soft_targets is not None:
        rows.soft_targets = net.target_tensor(teacher.soft_targets)
        rows.mixed = net.tensor_rows(teacher.mixed)
    schedule = recipe.first_phase
    refit = RefitMainEffects(data, teacher, schedule.max_epochs)
    net.run(rows, schedule, refit)
    return net
