"""Two-layer decoders in each form that exporters write, with a reference in NumPy."""

from dataclasses import dataclass

import numpy as np

import actorflow

LAYERS, MAX_TOKENS = 2, 700
CACHES = [f"{layer}.{part}" for layer in range(LAYERS) for part in ("key", "value")]


@dataclass(frozen=True)
class Decoder:
    """Maps `x` to `y`. The index `fault` makes it fail, once both layers have appended to their caches."""

    form: str  # concat, guarded, outside, attention or grouped
    heads: int = 6
    key_heads: int = 2
    size: int = 16
    window: int = -1
    softcap: float = 0.0
    rotary: int = 0
    interleaved: int = 0

    @property
    def width(self):
        return self.heads * self.size

    @property
    def splits(self):
        return [self.width, *[self.key_heads * self.size] * 2]

    def weights(self, layer):
        noise = np.random.default_rng(layer).standard_normal((self.width, sum(self.splits)))
        return (1.5 * noise / self.width**0.5).astype(np.float32)

    def angles(self):
        turns = np.outer(np.arange(MAX_TOKENS), 0.7 ** np.arange(self.rotary // 2))
        return np.cos(turns).astype(np.float32), np.sin(turns).astype(np.float32)

    def graph(self):
        g = actorflow.GraphBuilder()
        x = g.input("x", "float32", [None, None, self.width])
        extra = self.declare_masks(g)
        for layer in range(LAYERS):
            shape = [None, self.key_heads, None, self.size]
            past = [g.input(f"past_key_values.{layer}.{p}", "float32", shape) for p in ("key", "value")]
            merged = g.op("MatMul", [x, g.constant(self.weights(layer))])
            attend = {"grouped": self.grouped, "attention": self.attention}.get(self.form, self.concatenated)
            x, keys, values = attend(g, merged, past, extra)
            g.output(f"present.{layer}.key", keys)
            g.output(f"present.{layer}.value", values)
        g.output("y", x)
        g.output("first", g.op("Gather", [x, g.input("fault", "int64", [])], "lookup"))
        return g

    def declare_masks(self, g):
        if self.form != "grouped":
            tables = [
                g.input(name, "float32", [None, 1, None, self.size]) for name in ("cos", "sin") if self.rotary
            ]
            return [g.input("mask", "bool", [None, 1, None, None]), *tables]
        mask = g.input("mask", "int32", [None, None])
        counts = g.op("ReduceSum", [mask, g.constant([1])], keepdims=0)
        total = g.op("Cast", [g.op("Shape", [mask], start=1)], to=6)
        return [g.op("Sub", [counts, g.constant(np.int32(1))]), total]

    def grouped(self, g, merged, past, lengths):
        angles = [g.constant(table) for table in self.angles()] if self.rotary else []
        return g.op_with_outputs(
            3,
            "com.microsoft::GroupQueryAttention",
            [merged, None, None, *past, *lengths, *angles],
            num_heads=self.heads,
            kv_num_heads=self.key_heads,
            local_window_size=self.window,
            softcap=self.softcap,
            do_rotary=int(self.rotary > 0),
            rotary_interleaved=self.interleaved,
        )

    def attention(self, g, merged, past, masks):
        parts = g.op_with_outputs(3, "Split", [merged, g.constant(self.splits)], axis=2)
        heads = {"q_num_heads": self.heads, "kv_num_heads": self.key_heads}
        return g.op_with_outputs(3, "Attention", [*parts, *masks, *past], softcap=self.softcap, **heads)

    def concatenated(self, g, merged, past, masks):
        def number(value):
            return g.constant(np.float32(value))

        def repeated(cache):
            if self.heads == self.key_heads:
                return cache
            batch, length = g.op("Shape", [cache], end=1), g.op("Shape", [cache], start=2)
            group = g.constant([self.key_heads, self.heads // self.key_heads])
            spread = g.op("Unsqueeze", [cache, g.constant([2])])
            expanded = g.op("Expand", [spread, g.op("Concat", [batch, group, length], axis=0)])
            return g.op(
                "Reshape", [expanded, g.op("Concat", [batch, g.constant([self.heads]), length], axis=0)]
            )

        parts = g.op_with_outputs(3, "Split", [merged, g.constant(self.splits)], axis=2)
        shapes = [g.constant([0, 0, width // self.size, self.size]) for width in self.splits]
        queries, *fresh = (
            g.op("Transpose", [g.op("Reshape", list(pair))], perm=[0, 2, 1, 3])
            for pair in zip(parts, shapes, strict=True)
        )
        if self.rotary:
            tables = masks[1:]
            queries, fresh[0] = (self.rotated_halves(g, heads, *tables) for heads in (queries, fresh[0]))
        masks = masks[:1]
        present = [g.op("Concat", list(pair), axis=-2) for pair in zip(past, fresh, strict=True)]
        keys, values = map(repeated, present)
        if self.form == "outside":
            attended = g.op("Attention", [queries, keys, values, *masks])
        else:
            # As in older versions of transformers, the mask is cut to the length of the repeated keys.
            length = g.op("Shape", [keys], start=2, end=3)
            cut = [*masks, g.constant([0]), length, g.constant([3])]
            mask = masks[0] if self.rotary else g.op("Slice", cut)
            hidden = number(-np.inf if self.form == "guarded" else np.finfo(np.float32).min)
            products = g.op("MatMul", [queries, self.transposed(g, keys, queries, length)])
            scores = g.op("Mul", [products, number(self.size**-0.5)])
            weights = g.op("Softmax", [g.op("Add", [scores, g.op("Where", [mask, number(0), hidden])])])
            if self.form == "guarded":
                weights = g.op("Where", [g.op("IsNaN", [weights]), number(0), weights])
            attended = g.op("MatMul", [weights, values])
        by_token = g.op("Transpose", [attended], perm=[0, 2, 1, 3])
        return g.op("Reshape", [by_token, g.constant([0, 0, self.width])]), *present

    def rotated_halves(self, g, x, cos, sin):
        first, second = (
            g.op("Slice", [x, *(g.constant([n]) for n in (begin, end, -1))])
            for begin, end in [(0, self.size // 2), (self.size // 2, 1 << 40)]
        )
        swapped = g.op("Concat", [g.op("Neg", [second]), first], axis=-1)
        return g.op("Add", [g.op("Mul", [x, cos]), g.op("Mul", [swapped, sin])])

    def transposed(self, g, keys, queries, length):
        if self.form != "guarded":
            return g.op("Transpose", [keys], perm=[0, 1, 3, 2])
        # As PyTorch's newer exporter does it, with the batch size of another tensor.
        size = g.constant([self.size])
        flat = g.op("Reshape", [keys, g.op("Concat", [g.constant([-1]), length, size], axis=0)])
        shape = g.op("Concat", [g.op("Shape", [queries], end=2), size, length], axis=0)
        return g.op("Reshape", [g.op("Transpose", [flat], perm=[0, 2, 1]), shape])

    def shown(self, length):
        distance = np.subtract.outer(np.arange(length), np.arange(length))
        return (distance >= 0) & (distance < (self.window if self.window > 0 else length))

    def inputs(self, x, start, end):
        """For the tokens of `x` in this range, when the cache holds those before."""
        mask = (
            np.ones((len(x), end), np.int32)
            if self.form == "grouped"
            else self.shown(end)[None, None, start:]
        )
        inputs = {"x": x[:, start:end], "mask": mask, "fault": np.int64(0)}
        if self.rotary and self.form != "grouped":
            # One table for all samples, or one for each.
            repeats = (len(x) if start % 2 else 1, 1, 1, 2)
            inputs["cos"], inputs["sin"] = (np.tile(table[start:end], repeats) for table in self.angles())
        return inputs

    def empty_cache(self, batch):
        empty = np.zeros((batch, self.key_heads, 0, self.size), np.float32)
        return {f"past_key_values.{name}": empty for name in CACHES}

    def rotated(self, heads):
        pairs, result = self.rotary // 2, heads.copy()
        cos, sin = (table[: heads.shape[2]] for table in self.angles())
        a = np.arange(pairs) * (2 if self.interleaved else 1)
        b = a + (1 if self.interleaved else pairs)
        result[..., a] = cos * heads[..., a] - sin * heads[..., b]
        result[..., b] = sin * heads[..., a] + cos * heads[..., b]
        return result

    def expected(self, x):
        """`y` for whole sequences, in float64."""
        x = x.astype(np.float64)
        for layer in range(LAYERS):
            parts = np.split(x @ self.weights(layer), np.cumsum(self.splits)[:2], axis=2)
            q, k, v = (part.reshape(*x.shape[:2], -1, self.size).swapaxes(1, 2) for part in parts)
            k, v = (cache.repeat(self.heads // self.key_heads, axis=1) for cache in (k, v))
            scores = self.rotated(q) @ self.rotated(k).swapaxes(2, 3) / self.size**0.5
            if self.softcap:
                scores = self.softcap * np.tanh(scores / self.softcap)
            weights = np.exp(scores) * self.shown(x.shape[1])
            x = (weights / weights.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(x.shape)
        return x
