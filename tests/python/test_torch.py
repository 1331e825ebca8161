"""`from_torch` against PyTorch's own gradients. `scripts/test --all` installs what these need."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import actorflow

torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional


class Awkward(nn.Module):
    """Has all that the exporter would merge, fold or forget."""

    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(9, 8, padding_idx=0), nn.Linear(8, 9, bias=False)
        self.head.weight = self.tokens.weight
        self.first, self.second = nn.LayerNorm(8), nn.LayerNorm(8)
        self.moving, self.still = nn.BatchNorm1d(8), nn.BatchNorm1d(8).eval()
        self.wide, self.frozen, self.unused = nn.Linear(8, 16), nn.Linear(8, 8), nn.Linear(2, 2)
        self.frozen.requires_grad_(False)
        self.register_buffer("offset", torch.randn(8))

    def forward(self, ids, labels):
        x, gate = self.wide(self.first(self.tokens(ids))).chunk(2, dim=-1)
        x = self.still(self.moving((x * gate.sigmoid()).transpose(1, 2))).transpose(1, 2)
        with torch.no_grad():
            size = x.abs().amax(-1, keepdim=True)
        logits = self.head(self.second(self.frozen(x / size) + self.offset + x.detach() * gate.data))
        return {"loss": functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), label_smoothing=0.1)}


def train_both(module, model, batches, loss_of, engine, **layout):
    """Asserts that SGD gives the same losses and the same state in both."""
    twin = copy.deepcopy(module).train() if not module.training else copy.deepcopy(module)
    optimizer, losses = torch.optim.SGD(twin.parameters(), 0.1), []
    for batch in batches:
        optimizer.zero_grad()
        (loss := loss_of(twin(**batch))).backward()
        optimizer.step()
        losses.append(loss.item())
    trainer = actorflow.Trainer(model, engine, loss="model", optimizer="sgd", lr=0.1, **layout)
    assert_allclose(trainer.fit(batches).losses, losses, rtol=1e-4)
    trainer.load_into(module)
    for name, expected in twin.state_dict().items():
        if expected.is_floating_point():
            assert_allclose(module.state_dict()[name], expected, atol=1e-4, err_msg=name)
    return trainer


def test_an_awkward_module_trains_as_in_pytorch(engine):
    torch.manual_seed(0)
    module = Awkward()
    batches = [
        {"ids": torch.randint(9, size), "labels": torch.randint(9, size)} for size in [(1, 5), (4, 7), (3, 2)]
    ]
    batches[1]["labels"][0] = -100
    before = copy.deepcopy(module.state_dict())
    model = actorflow.from_torch(module, batches[0], open_axes=1)
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())
    assert module.training and not module.still.training
    trainer = train_both(module, model, batches, lambda output: output["loss"], engine)
    assert {"tokens.weight", "first.weight", "second.weight"} <= set(trainer.trained_names)
    assert not {"head.weight", "frozen.weight", "offset"} & set(trainer.trained_names)


def test_a_hugging_face_model_takes_keywords_and_gives_its_own_loss(engine):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"vocab_size": 40, "n_positions": 16, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
    module = transformers.GPT2LMHeadModel(config).eval()
    texts = [torch.randint(40, size) for size in [(2, 6), (3, 9)]]
    batches = [{"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids} for ids in texts]
    model = actorflow.from_torch(module, batches[0], open_axes=1)
    assert not module.training
    train_both(module, model, batches, lambda output: output.loss, engine, ranks=2)


def test_a_model_with_two_losses_and_padding_is_exact_on_several_ranks(engine):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    config = transformers.BertConfig(
        vocab_size=40, **sizes, hidden_dropout_prob=0, attention_probs_dropout_prob=0
    )

    def batch(count):
        ids, lengths = torch.randint(1, 40, (count, 7)), torch.arange(count)[:, None] + 2
        mask = torch.arange(7) < lengths
        labels = ids.masked_fill(~mask | (lengths == 2), -100)  # The first sample has none.
        pairs = torch.randint(2, (count,))
        return {
            "input_ids": ids,
            "attention_mask": mask.long(),
            "labels": labels,
            "next_sentence_label": pairs,
        }

    module, batches = transformers.BertForPreTraining(config), [batch(count) for count in (5, 2, 4)]
    model = actorflow.from_torch(module, batches[0], open_axes=1)
    for layout in ({"ranks": 2}, {"ranks": 3, "micro_batch": 1}):
        train_both(copy.deepcopy(module), model, batches, lambda output: output.loss, engine, **layout)


def test_dropout_is_on_in_training_and_off_in_the_export(engine, tmp_path):
    class Attention(nn.Linear):
        def forward(self, x):
            x = super().forward(x)[:, None]
            return functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5 * self.training).mean(
                (1, 2)
            )

    module, x = Attention(4, 4), torch.randn(6, 3, 4)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, torch.arange(6) % 4), batch_size=6)
    trainer = actorflow.Trainer(actorflow.from_torch(module, x, tmp_path / "fresh.onnx"), engine, lr=0)
    assert len(set(trainer.fit(loader, epochs=3, output=tmp_path).losses)) == 3
    with pytest.raises(actorflow.Error, match="trained model"):
        actorflow.from_torch(module, x, tmp_path / "model.onnx")
    actorflow.load_weights(module, tmp_path)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert np.allclose(session.run(None, {"x": x.numpy()})[0], module.eval()(x).detach(), atol=1e-5)


def test_names_of_inputs_and_outputs_may_be_any_but_those_of_weights(engine):
    class Named(nn.Linear):
        def forward(self, linear, relu):
            y = super().forward(linear).relu().tanh()
            return {"tanh": y.tanh() + relu, "linear": y, "relu": relu, "bias": self.bias}

    class Biased(nn.Linear):
        def forward(self, x, bias):
            return super().forward(x) + bias

    module, inputs = Named(2, 2), {"linear": torch.randn(3, 2), "relu": torch.randn(3, 2)}
    outputs = engine.load(actorflow.from_torch(module, inputs)).run(inputs)
    assert list(outputs) == ["tanh", "linear_output", "relu_output", "bias_output"]
    for got, expected in zip(outputs.values(), module(**inputs).values(), strict=True):
        assert_allclose(got, expected.detach(), atol=1e-6)
    with pytest.raises(actorflow.Error, match="'bias' names both an input and a tensor"):
        actorflow.from_torch(Biased(2, 2), tuple(inputs.values()))


def test_a_backward_of_the_modules_own_is_refused():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x + 0)
        backward = staticmethod(lambda _, gradient: -gradient)

    class Adversary(nn.Linear):
        def forward(self, x):
            return Reverse.apply(super().forward(x)).relu()

    with pytest.raises(actorflow.Unsupported, match="Reverse"):
        actorflow.from_torch(Adversary(2, 2), torch.ones(2, 2))
