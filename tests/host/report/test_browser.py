"""The page, in headless Chromium."""

import json
import random
import re
import shutil
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import tfgraft
from benchmarks.page import chromium
from tests.host.commands import MARKUP, graph_def, real_model_paths
from tests.host.report.models import KINDS
from tests.passes.recurrent.test_recurrent import OUTPUTS, lstm_cell, recurrent_graph

pytestmark = pytest.mark.slow

CONTRAST = Path(__file__).with_name("contrast.js").read_text(encoding="utf-8")
PROBES = Path(__file__).with_name("probes.js").read_text(encoding="utf-8")
FOLDED = "tiny_cnn/batch_normalization/batchnorm/mul_1"


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") or not shutil.which("chromedriver"):
        pytest.skip("put chromium and chromedriver on the PATH")
    with chromium() as started:
        yield started


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    @cache
    def make(kind):
        folder = tmp_path_factory.mktemp(kind)
        KINDS[kind](folder).save_html(folder / "report.html")
        return folder / "report.html"

    return make


@pytest.fixture
def cnn(page_of):
    return page_of("cnn")


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page, and checks afterwards that it logged nothing and fetched nothing."""

    @contextmanager
    def visiting(source, width=1440):
        page = source if isinstance(source, Path) else tmp_path / "report.html"
        if page is not source:
            source.save_html(page)
        Page(browser).resize(width)
        browser.get("about:blank")
        browser.get_log("performance")
        browser.get(page.as_uri())
        yield Page(browser).loaded()
        assert browser.get_log("browser") == []
        events = [json.loads(each["message"])["message"] for each in browser.get_log("performance")]
        requests = [each for each in events if each["method"] == "Network.requestWillBeSent"]
        assert {each["params"]["request"]["url"] for each in requests} == {page.as_uri()}

    return visiting


class Page:
    def __init__(self, browser):
        self.browser = browser

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return [element.get_attribute("textContent") for element in self.all(selector)]

    def resize(self, width):
        window = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", window)

    def loaded(self):
        WebDriverWait(self.browser, 30, 0.05).until(lambda _: self.all(".canvas svg"))
        return self

    def probe(self, *arguments):
        return self.browser.execute_script(PROBES, *arguments)

    def click_at(self, point):
        for kind in "mousePressed", "mouseReleased":
            event = {"type": kind, "button": "left", "clickCount": 1, **point}
            self.browser.execute_cdp_cmd("Input.dispatchMouseEvent", event)

    def check_fresh_load(self):
        state = self.probe("state")
        self.browser.refresh()
        assert self.loaded().probe("state") == state, self.browser.current_url

    def find(self, query):
        [field] = self.all("#search")
        field.clear()
        field.send_keys(query + "\n")

    def is_in_view(self, side):
        [node], [canvas] = self.all(f"#{side} .node.selected"), self.all(f"#{side} .canvas")
        box, view = node.rect, canvas.rect
        spans = ("x", "width"), ("y", "height")
        return all(view[at] <= box[at] <= view[at] + view[size] for at, size in spans)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def has_focus(self, selector):
        return self.browser.switch_to.active_element in self.all(selector)

    def is_on_screen(self, selector):
        """Whether its middle is in the window, with nothing over it."""
        script = """
            const { x, y, width, height } = arguments[0].getBoundingClientRect();
            return arguments[0].contains(document.elementFromPoint(x + width / 2, y + height / 2));
        """
        return self.browser.execute_script(script, self.all(selector)[0])

    def cursor(self, side):
        return self.all(f"#{side} .cursor")[0].get_attribute("aria-label")

    def graphs(self):
        return [text.split(" (")[0].removeprefix("● ") for text in self.texts("option:checked")]

    def wait_for(self, selector, texts):
        WebDriverWait(self.browser, 10).until(lambda _: self.texts(selector) == texts)

    def open_a_scope(self, side):
        """A click from a script, since the scope may be scrolled out of sight."""
        click = "arguments[0].dispatchEvent(new MouseEvent('click'))"
        self.browser.execute_script(click, self.all(f"#{side} .scope:not(.open) > .handle")[0])


def numbers(text):
    return [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", text)]


def test_a_keras_export_opens_at_its_network(visit, cnn):
    with visit(cnn) as page:
        assert "✓ Verified" in page.texts(".value")
        assert "scale-and-shift" in page.texts("#passes")[0]
        assert "serving_default/scores" in page.texts("#verification td")
        assert "Conv2D" in page.texts("#before .node .title")
        assert all(page.all(each) for each in ("#before .removed", "#after .added", "#after .kept"))

        page.find("batch_normalization_2/batchnorm/rsqrt")
        assert page.texts("#name") == ["tiny_cnn/batch_normalization_2/batchnorm/Rsqrt"]
        assert page.is_in_view("before")
        assert page.is_in_view("after")
        [details] = page.texts("#details")
        assert "constant-folding" in details
        assert "float32[16]" in details

        page.all("#after .node.selected")[0].click()
        assert page.texts("#details h2") == ["after"]

        page.find("serving_default_image")
        assert page.graphs()[0] == "main graph"


def test_the_figures_add_up(visit, cnn):
    with visit(cnn) as page:
        before, removed, added, after = numbers(*page.texts("#balance"))
        assert before - removed + added == after
        assert sum(numbers(" ".join(page.texts("#passes td.removed")))) == removed
        assert sum(numbers(" ".join(page.texts("#passes td.added")))) == added
        for side, total in ("before", before), ("after", after):
            assert sum(numbers(text)[-1] for text in page.texts(f"#{side} option")) == total


def test_speed_comes_first_and_the_graphs_show_their_time(visit, cnn):
    with visit(cnn) as page:
        assert page.texts(".figure h2")[0] == "Speed"
        assert "ms a call" in page.texts(".figure .aside")[0]
        assert any("Conv2D" in text for text in page.texts("#profile td"))
        page.find("tiny_cnn/conv2d/convolution")
        page.all("#details .link")[0].click()
        assert page.texts("#details h2") == ["after"]
        assert "% of the time" in page.texts("#time")[0]  # Although it is fused with its Relu.
        page.all("#by-time")[0].click()
        fills = ["#after .node.selected rect", "#after .node[style='--heat: 0'] rect"]
        hot, cold = (page.all(each)[0].value_of_css_property("fill") for each in fills)
        assert hot != cold


@pytest.mark.parametrize("v1", [True, False])
def test_a_fused_loop_leads_to_the_fused_op_and_back(visit, v1):
    model = recurrent_graph(lstm_cell(32), units=32, v1=v1)
    with visit(tfgraft.optimize(model, outputs=OUTPUTS, verify=False)) as page:
        page.find("while/matmul" if v1 else "matmul@while_body")
        [summary] = page.texts("#summary")
        assert summary.startswith("It was fused by lstm into")
        assert "A loop" in summary
        assert set(page.texts("#details li .pass")) == {"lstm"}
        assert page.texts("#after .node.selected .title") == ["BlockLSTM"]
        page.all("#details .link")[0].click()
        assert page.texts("#details .op") == ["BlockLSTMadded"]
        assert "MatMul" in page.texts("#before .node.selected .title")


def test_the_whole_way_by_keyboard(visit, cnn):
    with visit(cnn) as page:
        page.press(Keys.TAB)
        assert page.has_focus("#search")
        for _ in range(6):
            page.press(Keys.TAB)
        assert page.has_focus("#before [data-close]")
        page.press(Keys.ENTER, Keys.TAB)
        assert page.has_focus("#before .canvas")
        assert page.all("#before .scope.open") == []

        page.press(Keys.HOME)
        for _ in page.all("#before .node"):
            if not page.cursor("before").endswith("scope"):
                page.press(Keys.DOWN)
        scope = page.cursor("before")
        page.press(Keys.RIGHT)
        assert page.texts("#before .header .title") == ["tiny_cnn"]
        page.press(Keys.RIGHT, Keys.ENTER)
        assert page.cursor("before").startswith(page.texts("#name")[0])
        assert page.has_focus("#before .canvas")
        page.press(Keys.LEFT)
        assert page.cursor("before") == scope
        page.press(Keys.LEFT)
        assert page.all("#before .scope.open") == []
        page.press(Keys.SPACE)
        assert page.texts("#details .op, #name") == ["Scope", "tiny_cnn"]

        page.press("/", FOLDED, Keys.DOWN, Keys.ENTER)
        assert (page.texts("#name"), page.has_focus("#details")) == ([FOLDED], True)
        page.press(Keys.TAB, Keys.TAB, Keys.ENTER)
        assert (page.texts("#details h2"), page.has_focus("#details")) == (["after"], True)
        page.press(Keys.ESCAPE)
        assert page.has_focus("#after .canvas")
        assert "Conv2D" in page.cursor("after")
        page.press("/", "relu", Keys.DOWN, Keys.ESCAPE)
        assert page.has_focus("#search")
        assert not page.all("#matches")[0].is_displayed()


def test_a_narrow_window_shows_the_selection_with_its_details(visit, cnn):
    with visit(cnn, width=420) as page:
        before, after = (each.rect for each in page.all(".pane"))
        assert after["y"] >= before["y"] + before["height"] - 1
        assert before["width"] == after["width"] > 380
        assert page.browser.execute_script("return document.documentElement.scrollWidth") <= 420
        page.find(FOLDED)
        assert all(map(page.is_on_screen, ["#before .node.selected", "#name"]))
        page.all("#details .link")[0].click()
        assert all(map(page.is_on_screen, ["#after .node.selected", "#name"]))
        page.all("#close")[0].click()
        assert page.all("#name, .selected") == []
        assert page.has_focus("#after .canvas")


def test_back_forward_and_reload_keep_the_selection(visit, cnn):
    with visit(cnn) as page:
        page.find(FOLDED)
        page.find("serving_default_image")
        page.browser.back()
        page.wait_for("#name", [FOLDED])
        assert page.is_in_view("before")
        page.browser.back()
        page.wait_for("#details h2", ["Details"])
        assert page.all(".selected") == []
        page.browser.forward()
        page.wait_for("#name", [FOLDED])
        page.browser.refresh()
        assert page.texts("#name") == page.texts("#before .node.selected title") == [FOLDED]
        page.open_a_scope("before")
        scope = page.texts("#details .op, #name")
        page.browser.refresh()
        assert page.texts("#details .op, #name") == scope


def test_both_pictures_show_the_same_function(visit, cnn):
    with visit(cnn) as page:
        page.all("#before option")[0].click()
        assert page.graphs() == ["main graph"] * 2
        page.find("traced_restore")
        assert page.texts("#details .op") == ["Function"]
        assert "Nothing of it is in the result" in page.all("#after .notice")[0].text


def test_titles_stay_in_view_and_edges_reach_their_nodes(visit, cnn):
    with visit(cnn) as page:
        page.find("tiny_cnn/dense/MatMul")
        assert page.is_on_screen("#after > .canvas > svg > .scope.open > .header")
        page.find("tiny_cnn/conv2d/convolution")
        node = page.all("#before .node.selected rect")[0].rect
        edges = [each.rect for each in page.all("#before svg > .edge.selected")]
        assert any(abs(edge["y"] + edge["height"] - node["y"]) < 3 for edge in edges)


def test_search_finds_functions_and_passes_and_has_no_dead_end(visit, cnn):
    with visit(cnn) as page:
        [function, _] = page.graphs()
        page.find(f"identity@{function}")
        assert (page.texts("#name"), page.graphs()) == (["Identity"], [function] * 2)
        page.find("scale-and-shift")
        assert page.texts("#details h2") == ["Pass"]
        assert any(FOLDED in text for text in page.texts("#details .link"))
        assert len(page.all("#details .link")) == 30
        page.all("#details .more")[0].click()
        assert page.browser.switch_to.active_element == page.all("#details .link")[30]

        page.press("/", "tiny_cnn/")
        found, shown = sum(numbers(page.texts("#matches p")[0])), page.texts("#matches .link")
        assert f"Showing {len(shown)} of {found}" in page.texts("#matches .more")[0]
        assert all(any(side in text for text in shown) for side in ("· before", "· after"))
        while (more := page.all("#matches .more")[0]).is_displayed():
            more.send_keys(Keys.ENTER)
        assert len(page.all("#matches .link")) == found


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_all_text_has_contrast(visit, cnn, theme):
    with visit(cnn) as page:
        features = [{"name": "prefers-color-scheme", "value": theme}]
        page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        page.find(FOLDED)
        for colours in page.all("[name=colour]"):
            colours.click()
            page.browser.execute_script("document.querySelector('.node').style = '--heat: 1'")
            ratios = page.browser.execute_script(CONTRAST)
            assert len(ratios) > 200
            assert [each for each in ratios if each[1] < 4.5] == []


def test_markup_in_names_shows_as_text(visit):
    scoped = f"{MARKUP.replace('/', '')}/"
    text = "x = Placeholder(float32[2]); a = Sin(x); b = Cos(a); c = Exp(b); d = Tan(c); y = Neg(d)"
    model = graph_def(text, y=MARKUP, **{name: scoped + name for name in "abcd"})
    model.node.add(name="custom", op="<b>Op</b>", input=["x"]).attr["<i>"].s = b"<!--<script>"
    with visit(tfgraft.optimize(model, outputs=[MARKUP], verify=False)) as page:
        page.find("</script><img")
        assert page.texts("#name") == page.texts("#before .node.selected title") == [MARKUP]
        assert scoped[:-1] in page.texts("#before .handle title")
        page.find("custom")
        assert page.texts("#details dt") == ["<i>"]
        page.all("[data-op='<b>Op</b>']")[0].click()
        page.check_fresh_load()
        assert page.texts("#name") == ["<b>Op</b>"]
        assert page.all("img, i, td b") == []


def test_a_long_flat_graph_is_cut_into_stretches(visit):
    chain = "; ".join(f"n{index + 1} = Sin(n{index})" for index in range(1500))
    model = graph_def(f"n0 = Placeholder(float32[2]); {chain}")
    with visit(tfgraft.optimize(model, verify=False)) as page:
        page.find("n777")
        assert page.texts("#name") == ["n777"]
        assert page.is_in_view("before")
        assert len(page.all("#before .node, #before .scope")) < 150


def test_a_large_real_model_shows_a_part_at_a_time(visit, real_models):
    model = real_model_paths(real_models)["taxi-train-pbtxt"]
    with visit(tfgraft.optimize(model, verify=False)) as page:
        shown = len(page.all("#before .node, #before .scope"))
        assert 10 < shown < 150
        page.open_a_scope("before")
        assert len(page.all("#before .node, #before .scope")) > shown
        page.find("dnn/hiddenlayer_1/MatMul")
        assert page.texts("#name") == ["dnn/hiddenlayer_1/MatMul"]
        assert page.is_in_view("before")


CLICKED = [
    *[".node", ".handle", "#details .link"] * 3,
    *[".pane-head button", "[name=colour]", "#details .pass, .notes .pass", "[data-pass]"],
    *["[data-op]", "#close", "#matches .link", ".more"],
]
MOVES = [*[Keys.TAB, Keys.DOWN, Keys.RIGHT] * 3, Keys.UP, Keys.LEFT, Keys.HOME, Keys.END, "+", "-"]
KEYS = [*MOVES, *[Keys.ENTER] * 3, *[Keys.ESCAPE] * 2, "/e", "/restore"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_opening_pictures_have_times(visit, page_of, kind):
    with visit(page_of(kind)) as page:
        for side in "before", "after":
            assert page.texts(f"#{side} option:checked")[0].startswith("●")
            assert page.probe("timesInView", side)
        assert "µs" not in page.all("body")[0].text


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_address_loads_afresh(visit, page_of, kind):
    with visit(page_of(kind)) as page:
        links = ["[data-pass]", "#profile [data-op]", "#details .link", "#by-time"]
        links += [f"#{side} option:last-child" for side in ("before", "after")]
        for link in [*links, "#before option", "#details .link", "#close"]:
            page.all(link)[-1 if "last" in link else 0].click()
            page.check_fresh_load()
            for button in page.all("[data-fit]:enabled"):
                button.click()
        page.browser.execute_script("location.hash = 'before=no&before-view=0_9.x&after-view=-1'")
        page.check_fresh_load()
        assert all(page.all(f"#{side} .canvas svg") for side in ("before", "after"))


@pytest.mark.parametrize("kind", KINDS)
def test_seeded_clicks_and_keys(visit, page_of, kind):
    chance = random.Random(kind)
    with visit(page_of(kind)) as page:
        for step in range(240):
            if step == 100:
                page.resize(420)
            if step % 3 == 1:
                if point := page.probe("target", chance.choice(CLICKED), chance.random()):
                    page.click_at(point)
                continue
            key = chance.choice(KEYS)
            if key == Keys.ENTER and page.browser.switch_to.active_element.tag_name == "select":
                continue  # Its list would open outside the page.
            page.press(key)
            if key == Keys.TAB or (key in MOVES and page.all(".canvas:focus")):
                assert page.probe("hiddenFocus") is None, (step, key)
            if step % 30 == 29:
                page.check_fresh_load()


def test_a_function_of_one_side_and_open_scopes_load_afresh(visit, cnn):
    with visit(cnn) as page:
        page.find(FOLDED)
        page.all("#before [data-close]")[0].click()
        page.open_a_scope("after")
        page.all("#by-time")[0].click()
        page.check_fresh_load()
        page.find("traced_restore")
        page.check_fresh_load()
        assert not any(button.is_enabled() for button in page.all("#after .pane-head button"))
        page.all("[data-pass]")[0].click()
        assert page.all("#after .canvas")[0].is_displayed()


def test_back_returns_to_the_table_and_a_menus_keys_add_no_history(visit, cnn):
    with visit(cnn) as page:
        page.all("[data-pass=freezing]")[0].click()
        assert page.is_on_screen("#name")
        page.browser.back()
        page.wait_for("#details h2", ["Details"])
        assert page.is_on_screen("[data-pass=freezing]")
        assert page.has_focus("[data-pass=freezing]")

        page.find(FOLDED)
        entries, shown = page.browser.execute_script("return history.length"), page.graphs()
        page.all("#before select")[0].send_keys(Keys.END, Keys.UP)
        assert page.graphs() != shown
        assert page.browser.execute_script("return history.length") == entries


def test_the_timed_signature_comes_first_and_another_says_that_it_did_not_run(visit, page_of):
    with visit(page_of("signatures")) as page:
        opening = page.graphs()
        assert page.texts(".notes") == ["", ""]
        page.find("Cos")
        assert 'Nothing here ran when the signature "serving_default"' in page.texts(".notes")[0]
        page.find("block/MatMul")
        assert page.all("#time")
        page.find("Cos")
        page.all("#before .notes .pass")[0].click()
        assert page.graphs() == opening


def test_the_time_table_and_search_lead_to_the_runtimes_ops(visit, page_of):
    with visit(page_of("signatures")) as page:
        fused = "[data-op$=MatMul][data-op^=_]"
        [name, *_], cells = page.texts(fused), page.texts(f"#profile tr:has({fused}) td")
        page.all(fused)[0].click()
        assert cells[2] in page.texts("#details .link")[-1]
        page.find(name)
        assert page.texts("#details .op")[0].startswith("MatMul")
        assert f"The runtime ran it as {name}." in page.texts("#details p")


def test_a_large_weight_has_its_name_and_shape_inside_its_layer(visit, page_of):
    with visit(page_of("signatures")) as page:
        page.find("block/MatMul")
        layer = "#after .scope.open:has(> g > .node.selected)"
        assert page.texts(f"{layer} > .header .title")[0].endswith("block")
        captions = page.texts(f"{layer} .caption")
        assert {"block/kernel", "float32 variable[200, 200]", "float32[200, 200]"} <= set(captions)


def test_calls_and_loops_have_the_time_of_what_is_inside(visit, page_of):
    with visit(page_of("nested_calls")) as page:
        page.find("while/inner")
        shares = [float(re.search(r"([\d.]+)%", page.texts("#time")[0])[1])]
        while page.graphs()[0] != "main graph":
            page.find(f"@{page.graphs()[0]}")
            page.browser.find_element(By.XPATH, "//h3[.='Called by']/following::button").click()
            shares.append(float(re.search(r"([\d.]+)%", page.texts("#time")[0])[1]))
        assert len(shares) > 4
        assert shares == sorted(shares)
        assert shares[-1] > 95


def test_the_page_leads_to_the_form_that_ran(visit, page_of):
    with visit(page_of("padded")) as page:
        assert numbers(*page.texts("#skipped .value"))[0] > 90
        assert page.texts("#passes .pass")[0] == "skip-padding"
        assert page.graphs()[1].startswith("fast_form")
        assert "It ran on the timed requests" in page.texts("#after .notes")[0]
        page.find("product@main graph")
        assert "It now has two forms" in page.texts("#summary")[0]
        assert page.graphs()[1].startswith("fast_form")
        assert "ms · " in page.texts("#after .node.selected")[0]
        page.all("#after .notes .pass")[0].click()
        assert page.graphs()[1].startswith("original_form")
        assert "Nothing here ran" in page.texts("#after .notes")[0]
