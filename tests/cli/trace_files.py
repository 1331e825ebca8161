"""Writes traces with known times, byte by byte as docs/formats.md gives the format."""

import struct

MS = 1_000_000
KINDS = {"stage": 0, "submit": 11, "start": 12, "data": 13, "resume": 14, "finished": 15, "dump": 16}
KINDS["exchange"] = 19
ROLES = {"supervisor": 1, "node": 2, "dump": 3, "collective": 4}
MESSAGES, ACTOR, LABEL, PROCESS, CLOCK, PLAN, WORK, SPAN, COUNTER, DEVICE_TIMES, LOOPS, WHOLE = range(12)
PROGRAM = 0


def pack(value):
    """MessagePack."""
    if isinstance(value, bool):
        return b"\xc3" if value else b"\xc2"
    if isinstance(value, int):
        return struct.pack(">Bq", 0xD3, value)
    if isinstance(value, str):
        value = value.encode()
    if isinstance(value, bytes):
        return struct.pack(">BI", 0xDB, len(value)) + value
    return struct.pack(">BI", 0xDD, len(value)) + b"".join(map(pack, value))


def chunk(kind, payload=b""):
    return struct.pack("<II", kind, len(payload)) + payload


class TraceFile:
    """Times are milliseconds, on a clock that is `skew` ahead."""

    def __init__(self, threads=1, rank=0, world=1, clock="", job="job", skew=0, version=2):
        self.version, self.skew = version, skew
        self.chunks, self.messages, self.actors, self.labels = [], [], {}, {}
        self.runs = 0
        if version > 1:
            self.add(PROCESS, threads, False, rank, world, job, clock, 0)

    def add(self, kind, *fields):
        self.chunks.append(chunk(kind, pack(fields)))

    def time(self, milliseconds):
        return round((1000 + self.skew + milliseconds) * MS)

    def actor(self, name, op="Op", rank=0, role="node", plan=0, node=0):
        if (name, rank) not in self.actors:
            number = self.actors[name, rank] = len(self.actors) + 1
            later_fields = [rank, plan, node] if self.version > 1 else []
            self.add(ACTOR, number, ROLES[role], 0, 0, name, op, *later_fields)
        return self.actors[name, rank]

    def label(self, text):
        if text and text not in self.labels:
            self.labels[text] = len(self.labels) + 1
            self.add(LABEL, self.labels[text], text)
        return self.labels.get(text, 0)

    def send(
        self, kind, sender, receiver, sent, started, finished, step=0, run=0, size=0, label="", thread=0
    ):
        times = map(self.time, (sent, started, finished))
        fields = (step, size, run, sender, receiver, self.label(label), 0, KINDS[kind], thread)
        self.messages.append(struct.pack("<qqqQqQIIIHBB", *times, *fields))

    def span(self, name, started, finished, step=0):
        self.add(SPAN, name, self.time(started), self.time(finished), step, 0)

    def run(self, at, step=0, rank=0, shapes=""):
        self.runs += 1
        return Run(self, at, step, rank, shapes)

    def save(self, path):
        ending = chunk(WHOLE) if self.version > 1 else b""
        body = b"".join(self.chunks) + chunk(MESSAGES, b"".join(self.messages)) + ending
        path.write_bytes(b"AFTRACE\n" + struct.pack("<I", self.version) + body)
        return path


class Run:
    """One run, in which only the nodes take any time."""

    def __init__(self, file, at, step, rank, shapes):
        self.file, self.rank = file, rank
        self.about = {"step": step, "run": file.runs, "thread": rank}
        self.supervisor = file.actor("supervisor", "", rank, "supervisor")
        self.ends = {"input": at}
        file.send("submit", PROGRAM, self.supervisor, at, at, at, **self.about)
        start = file.actor("input", "Input", rank)
        file.send("start", self.supervisor, start, at, at, at, label=shapes, **self.about)

    def fire(self, name, sources, takes, op="Op", at=0):
        """The node starts when its sources have finished, or at `at` if that is later."""
        node = self.file.actor(name, op, self.rank)
        *others, last = sorted(sources, key=self.ends.get)
        started = max(at, self.ends[last])
        for source, handled in [
            *((other, (self.ends[other],) * 2) for other in others),
            (last, (started, started + takes)),
        ]:
            self.file.send(
                "data", self.file.actors[source, self.rank], node, self.ends[source], *handled, **self.about
            )
        self.ends[name] = started + takes

    def exchange(self, name, source, until, key, op="AllReduce", size=4000):
        self.fire(name, [source], 0, op)
        node, at = self.file.actors[name, self.rank], self.ends[name]
        collective = self.file.actor("collective", "", 0, "collective")
        self.file.send("exchange", node, collective, at, at, at, size=size, label=key, **self.about)
        self.file.send("resume", collective, node, until, until, until, label=key, **self.about)
        self.ends[name] = until

    def finish(self, *sources):
        self.fire("output", sources, 0, "Output")
        at = self.ends["output"]
        self.file.send(
            "finished", self.file.actors["output", self.rank], self.supervisor, at, at, at, **self.about
        )
        return at


def diamond(file, at=0, step=0, long=30, name="long"):
    """On one thread, `short` happens to run after `long`, and so its message is the last to reach `join`."""
    run = file.run(at, step)
    run.fire("fork", ["input"], 2)
    run.fire(name, ["fork"], long, "Conv")
    run.fire("short", ["fork"], 10, "Relu", at=at + 2 + long)
    run.fire("join", [name, "short"], 3)
    return run.finish("join")


def data_parallel_step(files, at=0, step=0, slow_rank=2):
    """Each rank takes 10, or the slow one 40, and then all-reduces for 5 while it computes for 2 more."""
    for rank, file in enumerate(files):
        run = file.run(at, step, rank)
        run.fire("backward", ["input"], 40 if rank == slow_rank else 10)
        run.exchange("sum", "backward", at + (45 if slow_rank is not None else 15), "gradients @0,1,2,3")
        run.fire("rest", ["backward"], 2)
        run.fire("update", ["sum", "rest"], 1)
        end = run.finish("update")
    return end


def layered(file, times, at=0, step=0, rank=0, first=0):
    """A chain of layers that do the same arithmetic. Each gives a tensor that the next one reads."""
    names = ["input", *(f"node{first + place}" for place in range(len(times))), "output"]
    plan, shapes = rank + 1, f"rank {rank}"
    if ("input", rank) not in file.actors:
        for place, name in enumerate(names):
            file.actor(
                name, {"input": "Input", "output": "Output"}.get(name, "MatMul"), rank, plan=plan, node=place
            )
        modules = ["", *(f"model.layers.{first + place}.mlp" for place in range(len(times))), ""]
        tensors = [[f"{name}_out", place, [place + 1]] for place, name in enumerate(names[:-1])]
        file.add(
            PLAN, plan, [["tuned", "sgemm", False, [], "", module, "forward"] for module in modules], tensors
        )
        sizes = [1000 * (1 + (place == 2)) + place for place in range(len(tensors))]
        file.add(WORK, file.label(shapes), [0, *[10**6] * len(times), 0], [0] * len(names), sizes)
    run = file.run(at, step, rank, shapes)
    for before, name, takes in zip(names, names[1:], times, strict=False):
        run.fire(name, [before], takes)
    return run.finish(names[-2])
