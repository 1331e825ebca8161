"""Operators that PyTorch's exporter gets wrong, at the points where it does. A table is one module."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import actorflow

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional

FAR = [[-200, -30, -1e-6, 0], [1e-9, 17, 30, 200], [-2, -0.5, 0.5, 3]]
TIED = [[0, 1, 1, -1], [0, 0, 0, 0], [6, 6, -1, 2]]
PLAIN = [[0.3, -1.2, 0.8, 2.1], [-0.4, 0.9, 1.7, -2.2], [1.1, 0.2, -0.7, 0.5]]
TARGETS = torch.tensor([[1, 0, 1, 0.5], [0, 1, 0, 1], [0.2, 1, 0, 1]])
CLASSES, WEIGHTS = torch.tensor([2, -100, 0]), torch.tensor([0.5, 1, 2, 3])
VISIBLE = torch.tensor([[True, False, True], [False] * 3, [True] * 3])

# Each function takes samples of 3 by 4 numbers, which are these.
UNSTABLE = {
    "log-sigmoid": (FAR, functional.logsigmoid),
    "log1p": (FAR, lambda x: x.abs().log1p()),
    "expm1": (FAR, lambda x: (x / 10).expm1()),
    "logaddexp": (FAR, lambda x: torch.logaddexp(x, x.flip(1))),
    "logaddexp2": (FAR, lambda x: torch.logaddexp2(x, x[:, :1])),
    "logits": (FAR, lambda x: functional.binary_cross_entropy_with_logits(*both(x), reduction="none")),
    "weighted logits": (
        FAR,
        lambda x: functional.binary_cross_entropy_with_logits(*both(x), WEIGHTS, pos_weight=WEIGHTS.flip(0)),
    ),
    "probabilities": (FAR, lambda x: functional.binary_cross_entropy(*both(x.sigmoid()), reduction="none")),
    "soft targets": (PLAIN, lambda x: functional.binary_cross_entropy(x.sigmoid(), x.cos().square())),
    "several labels": (FAR, lambda x: functional.multilabel_soft_margin_loss(x[:, 0], both(x)[1][:, 0])),
    "atan2": (
        TIED,
        lambda x: torch.atan2(x, x.roll(1, 2) * (x[:, :, :1] != 0) - (x[:, :, 1:2] == 1).float()),
    ),
}
KINKS = {
    "max": (TIED, lambda x: x.max(2).values),
    "min": (TIED, lambda x: x.min(1, keepdim=True).values),
    "amax": (TIED, lambda x: x.amax(2)),
    "maximum": (TIED, lambda x: torch.maximum(x, x.flip(2))),
    "max pool": (TIED, lambda x: functional.max_pool2d(x[:, None], 2, 1)),
    "adaptive max pool": (TIED, lambda x: functional.adaptive_max_pool2d(x[:, None], 1)),
    "adaptive max pool of rows": (TIED, lambda x: functional.adaptive_max_pool1d(x, 2)),
    "uneven adaptive max pool": (TIED, lambda x: sum(functional.adaptive_max_pool2d(x, (2, 3), True))),
    "clamp": (TIED, lambda x: x.clamp(-1, 1) + x.clamp(min=0) * 2 + x.clamp_max(2) * 4),
    "clamp to 6": (TIED, lambda x: x.clamp(0, 6)),
    "clamp to tensors": (TIED, lambda x: x.clamp(min=x.flip(2)) + x.clamp_max(x[:, :1]) * 2),
    "hardtanh": (TIED, lambda x: functional.hardtanh(x) + functional.relu6(x) * 2),
    "hard gates": (TIED, lambda x: functional.hardswish(x * 3) + functional.hardsigmoid(x * 3)),
    "norms": (TIED, lambda x: torch.stack([x.norm(p, 2) for p in (0.5, 1, 2, 3, math.inf)], 1)),
    "a norm of all": (PLAIN, lambda x: x / torch.linalg.vector_norm(x, keepdim=True)),
    "normalize": (TIED, lambda x: functional.normalize(x, dim=2, eps=0.1)),
    "cosine": (TIED, lambda x: functional.cosine_similarity(x, x.flip(1), 2)),
    "deviation": (TIED, lambda x: x.std(2) + torch.std_mean(x, 2, correction=0)[0] + x.var((0, 2))),
    "distances": (TIED, lambda x: torch.cdist(x, x) + torch.cdist(x, x, 1)),
}
ARGUMENTS = {
    "chunks of the batch": (PLAIN, lambda x: torch.mul(*torch.cat([x, x.tanh()]).chunk(2))),
    "a split by the batch": (PLAIN, lambda x: torch.cat([x, x.tanh(), x.exp()]).split(x.shape[0])[1]),
    "each sample's loss": (PLAIN, lambda x: cross_entropy(x, reduction="none").square().sum()),
    "each sample's likelihood": (PLAIN, lambda x: functional.nll_loss(*labelled(x), reduction="none").sum()),
    "each squared error": (PLAIN, lambda x: functional.mse_loss(*both(x), reduction="none").sum()),
    "selected rows": (PLAIN, lambda x: functional.cross_entropy(*selected(*labelled(x)))),
    "no bias": (PLAIN, lambda x: functional.conv3d(x[:, None, None], x.mean(0)[None, None, None, :2, :2])),
    "smoothed classes": (PLAIN, lambda x: cross_entropy(x, weight=WEIGHTS, label_smoothing=0.2)),
    "soft classes": (
        PLAIN,
        lambda x: functional.cross_entropy(x.mT, x.mT.exp(), weight=WEIGHTS, label_smoothing=0.1),
    ),
    "a divisor": (PLAIN, lambda x: functional.avg_pool2d(x[:, None], 3, 2, 1, True, divisor_override=2)),
    "a broadcast copy": (PLAIN, lambda x: torch.zeros_like(x).copy_(x[:, :1])),
    "a scattered mean": (PLAIN, lambda x: x.scatter_reduce(2, (x > 0).long(), x, "mean", include_self=False)),
    "no keys": (PLAIN, lambda x: attend(x, attn_mask=VISIBLE)),
    "no keys, by a float mask": (PLAIN, lambda x: attend(x, attn_mask=VISIBLE.float().log())),
    "no keys, in one tensor": (PLAIN, lambda x: functional.scaled_dot_product_attention(x, x, x, VISIBLE)),
    "causal groups": (PLAIN, lambda x: attend(x, 2, is_causal=True, scale=0.3, enable_gqa=True)),
    "cut arguments": (PLAIN, lambda x: x * functional.mse_loss(x.detach(), (x * x).detach())),
    "no statistics": (PLAIN, lambda x: functional.batch_norm(x, None, None, training=True)),
}


def both(x):
    return x, TARGETS.expand_as(x)


def labelled(x):
    return x.flatten(0, 1), CLASSES.repeat(x.shape[0])


def selected(scores, classes):
    counts = classes >= 0
    return scores[counts], classes[counts]


def cross_entropy(x, **options):
    return functional.cross_entropy(*labelled(x), **options)


def attend(x, heads=1, **options):
    queries = torch.stack([x * (head + 1) for head in range(heads)], 1)
    return functional.scaled_dot_product_attention(queries, x[:, None].sin(), x[:, None].cos(), **options)


class Table(nn.Module):
    """Gives each function a parameter of its own, and an output."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases
        self.points = nn.ParameterList(torch.tensor(point).float() for point, _ in cases.values())

    def forward(self, x):
        results = {
            name: f(x * point) for (name, (_, f)), point in zip(self.cases.items(), self.points, strict=True)
        }
        weighed = (one.flatten() * (torch.arange(one.numel()) % 5 + 1) for one in results.values())
        return {"loss": sum(one.sum() for one in weighed), **results}


def check_table(cases, engine):
    module, x = Table(cases), torch.ones(2, 3, 4)
    model = actorflow.from_torch(module, x)
    trainer = actorflow.Trainer(
        model, engine, loss="model", optimizer="sgd", lr=0, momentum=0.5, verbose=False
    )
    trainer.step({"x": x})
    outputs, gradients = engine.load(trainer.to_onnx()).run({"x": x}), trainer.optimizer_state()
    expected = module(x)
    expected["loss"].backward()
    for index, name in enumerate(cases):
        # Near zero too, a function that is tested far from it has to be right in all its digits.
        floor = 1e-12 if cases is UNSTABLE else 1e-6
        assert_allclose(outputs[name], expected[name].detach(), rtol=2e-5, atol=floor, err_msg=name)
        gradient = gradients[f"points.{index}::momentum_buffer"]
        assert_allclose(gradient, module.points[index].grad, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize("cases", [UNSTABLE, KINKS, ARGUMENTS], ids=["unstable", "kinks", "arguments"])
def test_values_and_gradients_are_pytorchs(cases, engine):
    check_table(cases, engine)


def test_random_operators_have_their_distributions(engine):
    class Draws(nn.Linear):
        def forward(self, x):
            chances = WEIGHTS.expand(x.shape[0], 4)
            return {
                "output": super().forward(x),
                "bernoulli": torch.empty_like(x).bernoulli_(0.2) + torch.bernoulli(x * 0.7),
                "uniform": torch.empty_like(x).uniform_(2, 5),
                "normal": torch.normal(x, 3.0) + torch.empty_like(x).normal_(2, 4),
                "exponential": torch.empty_like(x).exponential_(4),
                "integers": torch.randint(-2, 5, x.shape) + torch.randint_like(x, 3),
                "once each": torch.multinomial(chances, 3),
                "repeats": torch.multinomial(chances, 5, replacement=True),
                "gumbel": functional.gumbel_softmax(chances.log(), hard=True),
            }

    torch.manual_seed(0)
    module, x = Draws(1, 1), torch.ones(20000, 1)
    drawn = engine.load(actorflow.Trainer(actorflow.from_torch(module, x), loss="mse").to_onnx()).run(
        {"x": x}
    )
    for name, expected in module(x).items():
        expected = expected.detach().numpy()
        for moment in (np.mean, np.std):
            noise = 0.06 * expected.std() + 1e-3  # Six standard errors of the difference.
            assert_allclose(moment(drawn[name], 0), moment(expected, 0), atol=noise, err_msg=name)
    assert all(len(set(row)) == 3 for row in drawn["once each"])
