"""The pages of profiles and diffs, in a browser."""

from pathlib import Path

import onnx
import pytest
from browser import CHROMIUM, Browser
from dump_harness import call, deep
from trace_files import TraceFile, data_parallel_step, diamond, layered

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
DIGITS = Path(__file__).parents[2] / "samples/digits/digits.onnx"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    running = Browser(tmp_path_factory.mktemp("chromium"))
    yield running
    running.close()


@pytest.fixture
def show(browser, tmp_path):
    def open_page(trace):
        path = trace.save(tmp_path / "trace") if isinstance(trace, TraceFile) else trace
        call("profile", path, "--html", tmp_path / "page.html")
        browser.open(tmp_path / "page.html")

    yield open_page
    browser.value("null")
    assert browser.faults() == []


def test_a_click_on_the_graph_shows_the_negotiation(browser, show, tmp_path):
    call("run", DIGITS, "--iterations", 3, "--trace", tmp_path / "trace")
    show(tmp_path / "trace")
    chosen = "graph.members.findLast((node) => node.row.operations > 0 && node !== selection.node)"
    name, x, y = browser.value(f"(({{ name, x, y }}) => [name, x, y])({chosen})")
    browser.click("#graph", x, y)
    assert browser.texts("#details h2")[0].startswith(name)
    assert len(browser.texts("#details .chosen")) == 1
    assert browser.texts("#details pre") == [call("explain", DIGITS, "--node", name).stdout]


def test_the_timeline_zooms_and_the_tables_sort(browser, show):
    file = TraceFile()
    diamond(file)
    show(file)
    assert sorted(browser.value("graph.members.filter((n) => n.criticalSources).map((n) => n.name)")) == [
        "fork",
        "input",
        "join",
        "long",
        "output",
    ]
    x = browser.value("timeline.view.projection()(37e6)")
    browser.click("#timeline", x, 30)
    assert browser.texts("#details h2") == ["shortRelu"]
    browser.mouse("mouseWheel", "#timeline", x, 30, deltaX=0, deltaY=-600)
    browser.mouse("mouseMoved", "#timeline", x, 30)
    assert browser.value("timeline.view.span") < 10e6
    assert browser.texts("#tooltip div")[:2] == ["short", "Relu, 10 ms"]

    assert browser.texts("#table td:first-child")[:2] == ["long", "short"]
    browser.click("#table th")
    assert browser.texts("#table td:first-child")[:2] == ["fork", "input"]


def test_ranks_have_a_traffic_matrix(browser, show):
    file = TraceFile(threads=4)
    data_parallel_step([file] * 4)
    show(file)
    assert "Rank 2 is a straggler" in browser.texts("#findings li")[0]
    browser.mouse("mouseMoved", "#matrix", 30 + browser.value("matrix.cell"), 30)
    assert browser.texts("#tooltip div") == ["Rank 0 to rank 1", "2 kB in 1 exchanges"]


def test_names_stay_text(browser, show):
    name = "</script><!--<b id=bold>{{data}}&amp;\"'\u2028</b>"
    file = TraceFile()
    diamond(file, name=name)
    show(file)
    assert browser.texts("#table td")[0] == name
    assert name in browser.texts("#details h2")[0] and name in "".join(browser.texts("#findings li"))
    assert browser.texts("#bold") == []


def test_modules_open_on_a_click_and_the_peak_is_named(browser, show):
    file = TraceFile()
    layered(file, [10, 10, 40, 10])
    show(file)
    assert browser.texts("#modules .hot b") == ["layers.2.mlp"]
    assert browser.texts("#modules .node b") == []
    browser.click("#modules button[title='model.layers.1.mlp']")
    assert browser.texts("#modules .node b") == ["node1"]
    assert browser.texts("#details h2") == ["node1MatMul"]
    assert browser.texts("#peak-tensors td")[:2] == ["node1_outmodel.layers.1.mlp", "2 kB"]


def test_a_diffs_page_points_at_the_layer_and_its_names_stay_text(browser, tmp_path):
    name = "</script><b id=bold>{{data}}"
    for side, damage in {"good": None, "bad": (3, "weight")}.items():
        model = onnx.load(path := deep(tmp_path / f"{side}.onnx", damage=damage))
        model.graph.node[9].name += name.replace("/", "\\")
        model.graph.node[-1].output[0] = model.graph.output[0].name = name
        onnx.save(model, path)
        call("run", path, "--dump-dir", tmp_path / side)
    call("diff", tmp_path / "good", tmp_path / "bad", "--html", tmp_path / "page.html", status=1)
    browser.open(tmp_path / "page.html")
    assert "layers.3.fc adds the most error" in browser.texts("#verdict")[0]
    assert browser.texts("#table .flagged td:first-child") == ["layers.3.fc"]
    assert browser.texts("#summary dt")[0] == f"error of {name}"
    browser.click("#plot", browser.value("plot.view.projection()(0.5)"), 100)
    assert browser.texts("#details h2")[0].startswith("/layers.0/")
    assert browser.texts("#bold") == [] and browser.faults() == []


def test_an_empty_trace_has_a_page(browser, show):
    show(TraceFile())
    assert browser.texts("#notes div") == ["The trace holds no messages."]
