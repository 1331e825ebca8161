"""Modules that cut gradients, change their state or depend on their mode, and those that are refused."""

import copy
import random

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import actorflow

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Between(nn.Module):
    """Has a function as a module of its own, between two layers."""

    def __init__(self, function):
        super().__init__()
        self.first, self.middle, self.last = nn.Linear(4, 4), Middle(function), nn.Linear(4, 4)

    def forward(self, x):
        return self.last(self.middle(self.first(x)))


class Middle(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.calls = function, 0

    def forward(self, x):
        return self.function(self, x)


def trains_as_in_pytorch(module, engine):
    twin, batches = copy.deepcopy(module), [(torch.randn(n, 4), torch.randn(n, 4)) for n in (5, 2, 7)]
    trainer = actorflow.Trainer(
        actorflow.from_torch(module, batches[0][0]),
        engine,
        loss="mse",
        optimizer="sgd",
        lr=0.1,
        verbose=False,
    )
    optimizer = torch.optim.SGD(twin.parameters(), 0.1)
    for x, y in batches:
        optimizer.zero_grad()
        (loss := functional.mse_loss(twin(x.clone()), y)).backward()
        optimizer.step()
        assert trainer.step((x, y)).loss == pytest.approx(loss.item(), rel=1e-4)
    trainer.load_into(module)
    for name, expected in twin.state_dict().items():
        if not name.endswith("num_batches_tracked"):
            assert_allclose(module.state_dict()[name], expected, atol=1e-4, err_msg=name)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def test_gradients_are_cut_where_pytorch_cuts_them(engine):
    def cuts(_, x):
        in_place, released, signs, bounded, halved, viewed = (x * factor for factor in range(1, 7))
        in_place.detach_()
        released.detach().requires_grad_().requires_grad_(False)
        signs.data = signs.data.sign()
        halved.data[:, :2].mul_(0.5)
        with torch.no_grad():
            bounded.clamp_(-1, 1)
            bounded += 1
            viewed = viewed.view(-1, 2, 2).flatten(1)
        return x * (in_place + released + signs + bounded + halved + viewed + x.new_tensor(x)) / 20

    trains_as_in_pytorch(Between(cuts), engine)


def test_a_hard_gumbel_softmax_has_the_soft_ones_gradient(engine):
    module = Between(lambda _, x: functional.gumbel_softmax(x, hard=True))
    trainer = actorflow.Trainer(
        actorflow.from_torch(module, torch.randn(3, 4)), engine, loss="mse", weight_decay=0
    )
    trainer.step((torch.randn(3, 4), torch.randn(3, 4)))
    assert (trainer.weights()["first.weight"] != module.first.weight.detach().numpy()).all()


def test_what_forward_changes_is_carried_from_step_to_step(engine):
    class Changing(nn.Module):
        def __init__(self):
            super().__init__()
            self.student, self.teacher, self.bounded = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
            self.spectral = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 4))
            self.twice, self.each = nn.BatchNorm1d(4), nn.InstanceNorm1d(2, track_running_stats=True)
            self.register_buffer("center", torch.zeros(4))
            self.register_buffer("steps", torch.tensor(0))

        def forward(self, x):
            x.mul_(2)
            self.steps += 1
            self.center = 0.9 * self.center + 0.1 * x.mean(0)
            self.bounded.weight.data.clamp_(-0.2, 0.2)
            self.bounded.bias.data = self.bounded.bias.data * 0.9
            with torch.no_grad():
                self.teacher.weight.lerp_(self.student.weight, 0.3)
                self.teacher.bias -= 0.1
                target = self.teacher(x)
            x = self.twice(self.student(x - self.center)) + self.twice(target) / self.steps
            return self.spectral(self.bounded(x)) + self.each(torch.stack([x, target], 1)).mean(1)

    trains_as_in_pytorch(Changing(), engine)


class Moody(nn.Module):
    """Is random in training, and has a tensor that only eval mode reads."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.drop = nn.Conv2d(2, 64, 3), nn.BatchNorm2d(64), nn.Dropout2d(0.3)
        self.register_buffer("temperature", torch.tensor(2.0))

    def forward(self, x):
        x = self.drop(self.norm(self.conv(x))).mean((2, 3))
        if self.training and torch.rand([]) < 0.0:
            return x * 0
        return x * torch.empty(x.shape[0], 1).bernoulli_(0.8) if self.training else x / self.temperature


@pytest.fixture(scope="module")
def moody():
    torch.manual_seed(0)
    module, data = Moody(), {"x": torch.randn(6, 2, 4, 4), "labels": torch.arange(6)}
    return module, data, actorflow.from_torch(module, data["x"])


def test_evaluation_and_the_export_are_the_module_in_eval_mode(moody, engine):
    module, data, model = moody
    trainer = actorflow.Trainer(model, engine, lr=0.1)
    trainer.fit([data] * 3)
    trainer.load_into(module := copy.deepcopy(module).eval())
    expected = module(data["x"]).detach()
    assert trainer.evaluate(data).loss == pytest.approx(
        functional.cross_entropy(expected, data["labels"]).item(), 1e-5
    )
    onnx.checker.check_model(exported := trainer.to_onnx(), full_check=True)
    assert_allclose(engine.load(exported).run({"x": data["x"]})["output"], expected, atol=1e-5)
    assert actorflow.Trainer(exported, engine).trained_names == trainer.trained_names
    assert model.count(moody[0].conv.weight.detach().numpy().tobytes()) == 1


def test_a_random_file_with_no_eval_graph_trains_and_is_not_exported(moody, engine, tmp_path):
    _, data, model = moody
    older = onnx.load_from_string(model)
    onnx.helper.set_model_props(
        older, {one.key: one.value for one in older.metadata_props if "eval" not in one.key}
    )
    trainer = actorflow.Trainer(older.SerializeToString(), engine)
    assert np.isfinite(trainer.step(data).loss)
    for action in (
        trainer.to_onnx,
        lambda: trainer.evaluate(data),
        lambda: trainer.fit([data], output=tmp_path),
    ):
        with pytest.raises(actorflow.Unsupported, match=r"training mode alone, in which node .* is random"):
            action()
    assert (tmp_path / "checkpoint.npz").exists() and not (tmp_path / "model.onnx").exists()


def test_the_module_and_the_random_numbers_stay_as_they_were():
    def untidy(middle, x):
        middle.calls += 1
        middle.seen.append(x)
        middle.total.add_(x.detach().sum())
        return functional.dropout(middle.norm(x), 0.5, middle.training)

    module = Between(untidy).eval()
    module.middle.seen, module.middle.norm = [], nn.BatchNorm1d(4)
    module.middle.register_buffer("total", torch.zeros(()))
    nn.init.zeros_(module.last.weight).grad = torch.ones(4, 4)
    x, before, numbers = torch.randn(3, 4), copy.deepcopy(module.state_dict()), torch.get_rng_state()
    addresses = [tensor.data_ptr() for tensor in module.state_dict().values()]
    with torch.no_grad():
        actorflow.from_torch(module, x)
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert addresses == [tensor.data_ptr() for tensor in module.state_dict().values()]
    assert torch.equal(torch.get_rng_state(), numbers)
    assert (module.training, module.middle.norm.training) == (False, True)
    assert (module.middle.calls, module.middle.seen) == (0, [])
    assert module.first.weight.grad is None and module.last.weight.grad.sum() == 16


def test_a_module_that_makes_much_of_rounding_is_not_refused():
    layers = [
        layer for _ in range(4) for layer in (nn.Linear(32, 32), nn.BatchNorm1d(32, eps=1e-12), nn.ReLU())
    ]
    x = torch.randn(1, 32) + 1e-3 * torch.randn(2, 32)
    assert actorflow.Trainer(actorflow.from_torch(nn.Sequential(*layers), x)).trained_names


def counted(middle, x):
    middle.calls += 1
    return x / middle.calls


def hooked(_, x):
    x.register_hook(lambda gradient: gradient.clamp(-100, 100))
    return x


def reversed_at_the_node(_, x):
    if not torch.compiler.is_exporting():
        (x := x.clone()).grad_fn.register_prehook(lambda gradients: (-gradients[0],))
    return x


REFUSALS = {
    "a count in Python": (counted, "training mode, first in the module 'middle' .* the output 'output'"),
    "a branch on the batch": (lambda _, x: x * (2 if x.shape[0] % 2 else 1), "'middle' .* on a batch of 3"),
    "another gradient": (
        reversed_at_the_node,
        "first in the module 'middle' .* the gradient of 'first.weight'",
    ),
    "another eval mode": (
        lambda middle, x: x if middle.training or torch.compiler.is_exporting() else x * 1.01,
        "eval mode, first in the module 'middle'",
    ),
    "a hook": (hooked, r"registers a gradient hook.*test_torch_effects.py, line"),
    "Python's numbers": (lambda _, x: x * (random.random() < 2), "Python's or NumPy's random numbers"),
    "a branch on data": (
        lambda _, x: x if x.sum() > 0 else -x,
        r"values in a tensor \(test_torch_effects.py",
    ),
    "no translation": (lambda _, x: x.digamma(), "cannot export the module in training mode: .*digamma"),
    "a wrong example": (lambda _, x: x.view(7), "fails on the example"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_what_the_export_would_get_wrong_is_refused_in_one_line(name, capfd):
    function, cause = REFUSALS[name]
    module = Between(function)
    if name == "another gradient":
        nn.init.zeros_(module.last.weight)  # It hides the fault from the first step.
    with pytest.raises(actorflow.Error, match=cause) as refusal:
        actorflow.from_torch(module, torch.randn(4, 4))
    assert "\n" not in str(refusal.value) and len(str(refusal.value)) < 400
    assert capfd.readouterr() == ("", "")


def test_hooks_on_parameters_and_on_modules_are_refused():
    module, x = Between(lambda _, x: x), torch.randn(4, 4)
    with (
        module.last.bias.register_hook(torch.neg),
        pytest.raises(actorflow.Unsupported, match=r"'last\.bias'"),
    ):
        actorflow.from_torch(module, x)
    with (
        module.first.register_full_backward_hook(print),
        pytest.raises(actorflow.Unsupported, match="'first'"),
    ):
        actorflow.from_torch(module, x)
