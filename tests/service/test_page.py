"""Browser tests of the web page, in Chromium."""

import os
import re
import shutil
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from itertools import combinations
from types import SimpleNamespace

import kuzu
import pytest
from playwright.sync_api import expect, sync_playwright

import abduce
from tests.support import build_store, start_http_server

BROWSER_COMMANDS = (os.environ.get("ABDUCE_BROWSER", ""), "chromium", "chromium-browser", "google-chrome")
MARKUP = "<img src=x onerror=alert(1)>"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)):
        fail_or_skip = pytest.fail if os.environ.get("ABDUCE_REQUIRE_BROWSER") else pytest.skip
        fail_or_skip("The page is not tested: there is no Chromium on PATH, or named by ABDUCE_BROWSER.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@contextmanager
def open_page(browser, server, address="", **options):
    """Yield the page at `address`. Fail on any script error, dialog, CSP violation or request to another origin."""
    origin, errors = str(server.base_url).rstrip("/"), []
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options) as context:
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda message: "Content Security Policy" in message.text and errors.append(message.text))
        page.on("request", lambda request: request.url.startswith(origin) or errors.append(request.url))
        page.goto(address if address.startswith("http") else f"{origin}/{address}")
        yield page
    assert errors == []


def locate_chips(scope, title):
    return scope.get_by_role("list", name=title, exact=True).locator("bdi")


def paste_text(page, text):
    page.evaluate("text => navigator.clipboard.writeText(text)", text)
    page.get_by_role("combobox", name="Explain these").press("ControlOrMeta+v")


def focus_by_tabbing(page, name):
    for _ in range(100):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.ariaLabel ?? document.activeElement.textContent") == name:
            return
    raise AssertionError(f"No element named {name!r} got the focus within 100 presses of Tab.")


def test_query_is_submitted_and_refined_with_keyboard_only(browser, demo_client):
    with open_page(browser, demo_client, "#max_projections=2&strategy=search") as page:
        expect(page.get_by_role("combobox", name="Explain these")).to_be_focused()
        page.keyboard.type("eston")
        expect(page.get_by_role("option").nth(1)).to_have_text("Estonian")
        for key in ("ArrowDown", "ArrowDown", "ArrowUp", "Enter"):
            page.keyboard.press(key)
        for name in ("latvia", "LITHUANIA"):  # entered before the suggestions arrive
            page.keyboard.type(name)
            page.keyboard.press("Enter")
        expect(locate_chips(page, "Explain these")).to_have_text(["Estonia", "Latvia", "Lithuania"])
        first_card = page.locator(".card").first
        expect(first_card.locator("h2")).to_have_text("Anything that borders Russia and whose currency is Euro")
        expect(first_card.locator(".score")).to_contain_text("75%")
        expect(first_card.locator("svg text")).to_have_text(["borders", "Russia", "currency", "Euro", "?", "and"])
        expect(locate_chips(first_card, "Covered")).to_have_count(3)

        focus_by_tabbing(page, "Make Finland a counter-example")
        page.keyboard.press("Enter")
        expect(locate_chips(page, "But not these")).to_have_text(["Finland"])
        expect(page.locator(".card").get_by_title("Finland", exact=True)).to_have_count(0)
        page.go_back()
        first_card.get_by_role("button", name="Add Finland to the observation").click()
        expect(first_card.locator(".score")).to_contain_text("100%")


def test_pasted_list_flags_unknown_names_and_shows_suggestions(browser, demo_client):
    with open_page(browser, demo_client) as page:
        paste_text(page, 'Estonia\r\n"Bonaire, Saint Eustatius and Saba"\r\n\r\nLituania\tHyderabad\r\n')
        expect(page.locator(".chip.unknown bdi")).to_have_text(["Lituania", "Hyderabad"])
        expect(page.locator("#recognized")).to_have_text("Recognised 2 of 4 names.")
        expect(page.locator(".card").first).to_be_visible()
        page.get_by_role("button", name="Lithuania", exact=True).click()
        page.get_by_role("button", name=re.compile("Hyderabad, .*Pakistan")).click()
        paste_text(page, "Peru, Chile")
        names = ["Estonia", "Caribbean Netherlands", "Lithuania", "Hyderabad", "Peru", "Chile"]
        expect(locate_chips(page, "Explain these")).to_have_text(names)
        expect(page.locator("#problems")).to_be_empty()


def test_values_and_bare_keys_become_rows_of_the_observed_table(browser, start_server, tmp_path):
    names = ["Ann", "Bo", "Cy", "Di"]
    customers = [{"id": key, "name": name, "email": f"{name}@x.org"} for key, name in enumerate(names)]
    abduce.ingest({"customers": customers, "orders": [{"id": key} for key in range(9)]}, tmp_path / "g").close()
    address = "#observation=Ann@x.org&observation=Bo@x.org&negatives=2&negatives=3"
    with start_server(tmp_path / "g") as server, open_page(browser, server, address) as page:
        expect(locate_chips(page, "Explain these")).to_have_text(names[:2])
        expect(locate_chips(page, "Or against these")).to_have_text(names[2:])


def test_copied_link_restores_state_in_narrow_viewport(browser, demo_client):
    with open_page(browser, demo_client) as page:
        page.get_by_role("button", name="The Baltic states").click()
        page.get_by_text("Steer the search").click()
        page.get_by_label("Strategy").select_option("search")
        page.get_by_label("a two-step fact, but not a fact").check()
        page.get_by_label("Is it chance?").check()
        page.get_by_label("Score a hypothesis").fill("^borders(Belarus)")
        page.keyboard.press("Enter")
        user_card = page.locator(".card", has_text="yours")
        user_card.get_by_role("button", name="Evidence").click()
        expect(user_card.locator(".fails")).to_contain_text("Estonia is not something that borders Belarus")
        expect(page.locator(".card").nth(1)).to_contain_text("of 99 random lists")
        page.get_by_role("button", name="Copy link").click()
        link, results = page.evaluate("navigator.clipboard.readText()"), page.locator("#results").text_content()
    with open_page(browser, demo_client, link, viewport={"width": 320, "height": 640}) as page:
        expect(page.locator("#results")).to_have_text(results)
        page.get_by_text("Steer the search").click()
        page.get_by_role("button", name="Queries").first.click()
        page.get_by_role("button", name="Figures").nth(1).click()
        expect(page.locator(".metrics")).to_contain_text("Pattern pin")
        assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_every_demo_example_has_high_recall_hypothesis(demo_client):
    examples = demo_client.get("/v1/graph").json()["examples"]
    assert len(examples) > 3
    for example in examples:
        title = example.pop("title")
        assert (
            demo_client.post("/v1/hypotheses", json=example).json()["hypotheses"][0]["recall"] > 0.8
            or "Nothing" in title
        )


def test_api_key_is_requested_and_markup_in_labels_is_rendered_as_text(browser, start_server, tmp_path):
    facts = [(head, "r", "hub") for head in "abc"]
    build_store(
        tmp_path, facts, labels=[(id_, MARKUP + id_) for id_ in ("a", "c", "hub")], relation_labels=[("r", MARKUP)]
    ).close()
    with (
        start_server(tmp_path / "graph", ABDUCE_API_KEY="sésame") as server,
        open_page(browser, server, "#observation=b") as page,
    ):
        for key in ("wrong", "sésame"):
            page.get_by_label("needs an API key").fill(key)
            page.keyboard.press("Enter")
            expect(page.get_by_text("refused that key")).to_be_visible(visible=key == "wrong")
        page.get_by_role("combobox", name="Explain these").press_sequentially("onerror")
        page.get_by_role("option", name=MARKUP + "a").click()
        first_card = page.locator(".card").first
        expect(locate_chips(first_card, "Extra")).to_have_text([MARKUP + "c"])
        first_card.get_by_role("button", name="Evidence").click()
        expect(first_card.locator(".evidence")).to_contain_text(f"{MARKUP}a — {MARKUP} → {MARKUP}hub")
        assert page.locator("img").count() == 0 and "same" not in page.url

        first_card.get_by_role("button", name="Copy Cypher").click()
        cypher = page.evaluate("navigator.clipboard.readText()")
    with kuzu.Database(
        tmp_path / "graph/graph.kuzu", read_only=True, buffer_pool_size=1 << 26, max_db_size=1 << 30
    ) as database:
        assert sorted(row[0] for row in kuzu.Connection(database).execute(cypher).get_all()) == ["a", "b", "c"]


def test_significance_is_shown_and_conclusions_download_as_csv(browser, start_server, tmp_path):
    facts = [(name, "team", "red") for name in ["=1+1", "Zoë", *"abcdefgh"]]
    build_store(tmp_path, facts + [(f"p{n}", "team", f"t{n % 9}") for n in range(400)]).close()
    with start_server(tmp_path / "graph") as server, open_page(browser, server) as page:
        paste_text(page, "\n".join([*"abcdefgh", "t1"]))
        expect(page.locator("#summary")).to_have_text("The list stands out among the 410 entities with a team.")
        expect(page.locator("#status")).to_contain_text(re.compile("left out of the test: .t1"))
        first_card = page.locator(".card").first
        expect(first_card.locator(".significance")).to_contain_text(
            re.compile("Stands out.* 8 of 8 listed, and 2 of 402 others")
        )
        for name, rows in (
            ("Download who else fits", ["'=1+1", "Zoë"]),
            ("Download all", ["'=1+1", "Zoë", *"abcdefgh"]),
        ):
            with page.expect_download() as download:
                first_card.get_by_role("button", name=name).click()
            lines = download.value.path().read_text(encoding="utf-8-sig").splitlines()
            assert lines == ["id,label", *(f"{row},{row}" for row in rows)]

        with page.expect_download() as download:
            page.get_by_role("button", name="Download these findings").click()
        lines = download.value.path().read_text(encoding="utf-8-sig").splitlines()
        assert lines[1].startswith("Anything whose team is red,")
        listed_width, others_width = (bar.bounding_box()["width"] for bar in first_card.locator(".bar").all())
        assert listed_width > 100 * others_width > 0

        page.get_by_text("Choose what to compare with").click()
        page.get_by_label("Or among all that").fill("^team(red)")
        page.keyboard.press("Enter")
        expect(page.locator("#summary")).to_contain_text("Nothing stands out among the 11 entities")
        expect(first_card.locator(".significance")).to_contain_text("Could be chance")

        page.get_by_role("button", name="Clear").click()
        paste_text(page, "\n".join([f"p{n}" for n in range(300)] + [f"nobody{n}" for n in range(30)]))
        expect(page.locator("#problems")).to_contain_text("10 more names were left out too")
        expect(page.locator("#observation")).to_contain_text("and 230 more")


def test_aggregates_ranges_and_hierarchies_are_drawn_and_have_evidence(browser, start_server, tmp_path):
    facts = [(f"c{n}", "bought", f"item{n + extra}") for n in range(4) for extra in (0, 1)]
    facts += [(f"item{n}", "price", str(10 * n)) for n in range(5)] + [(f"item{n}", "is_a", "tool") for n in range(5)]
    with (
        build_store(tmp_path, facts) as store,
        start_server(store.directory) as server,
        open_page(browser, server) as page,
    ):
        paste_text(page, "c2\nc3")
        page.get_by_text("Steer the search").click()
        page.locator("#own").fill("sum(price, ^bought(), below(tool, is_a) and price >= 20) > 45")
        page.locator("#own").press("Enter")
        card = page.locator(".card", has_text="yours")
        for text in ("sum > 45", "≥ 20", "or under", "tool"):
            expect(card.get_by_role("img")).to_contain_text(text)
        expect(card.get_by_role("group", name="Distribution of the summed price")).to_contain_text("the line is at 45")
        assert card.locator(".column.listed").evaluate_all("bins => bins.filter((bin) => bin.offsetHeight).length") == 2
        card.get_by_role("button", name="Evidence").click()
        expect(card.get_by_role("list", name="Evidence")).to_contain_text(re.compile("c3: the summed price .* is 70"))


def enter_name(page, name, combobox_name="Explain these"):
    page.get_by_role("combobox", name=combobox_name).fill(name)
    page.keyboard.press("Enter")


def test_api_docs_work_offline_and_behind_path_prefix(browser, demo_client):
    class PathPrefixProxy(BaseHTTPRequestHandler):
        def do_GET(self):
            response = demo_client.get(
                self.path.removeprefix("/graphs/one") if self.path.startswith("/graphs/one/") else "/nowhere"
            )
            self.send_response(response.status_code)
            for name in ("content-type", "content-security-policy"):
                self.send_header(name, response.headers.get(name, ""))
            self.end_headers()
            self.wfile.write(response.content)

    with (
        start_http_server(PathPrefixProxy) as url,
        open_page(browser, SimpleNamespace(base_url=url), "graphs/one/") as page,
    ):
        page.get_by_role("link", name="API").click()
        page.get_by_text("/v1/graph", exact=True).click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"entities": 1373')


def test_enter_accepts_only_exact_match_and_spelling_variants_are_deduplicated(browser, demo_client):
    with open_page(browser, demo_client) as page:
        paste_text(page, "France\nfrance\nFRANCE\nBogota")
        for name in ("USA", "Rusia", "Roma"):
            page.get_by_role("combobox", name="Explain these").fill(name)
            expect(page.get_by_role("option").first).to_be_visible()
            page.keyboard.press("Enter")
        enter_name(page, "bogotá")
        expect(page.locator(".chip.unknown bdi")).to_have_text(["USA", "Rusia", "Roma"])
        for index, name in ((1, "Russia"), (0, "United States")):
            expect(choice := page.locator("#problems p").nth(index).get_by_role("button").first).to_have_text(name)
            choice.click()
            expect(page.locator("#problems p")).to_have_count(index + 1)
        expect(locate_chips(page, "Explain these")).to_have_text(
            ["France", "Bogotá", "United States", "Russia", "Roma"]
        )


def test_double_click_removes_only_one_chip(browser, demo_client):
    with open_page(
        browser, demo_client, "#observation=Peru&observation=Togo&observation=Cuba&observation=Chad"
    ) as page:
        expect(page.locator(".card").first).to_be_visible()
        page.get_by_role("button", name="Remove Peru").dblclick(delay=40)
        expect(page.locator("#recognized")).to_have_text("Recognised all 3.")
        expect(locate_chips(page, "Explain these")).to_have_text(["Togo", "Cuba", "Chad"])


def test_user_hypothesis_is_autocompleted_preserved_and_scored_against_counterexamples(browser, demo_client):
    with open_page(browser, demo_client, "#observation=Estonia&observation=Latvia") as page:
        expect(page.locator(".card").first).to_be_visible()
        assert not re.search(r"Jaccard|projection|\blift\b|\b[123][pi]\b", page.locator("body").inner_text())
        page.get_by_text("Steer the search").click()
        page.locator("#own").press_sequentially("^curr")
        page.get_by_role("list", name="Matching relations").get_by_role("button", name="currency").click()
        page.keyboard.type("Euro")
        for name in ("Finland", "Peru", "Spain"):
            enter_name(page, name, "But not these")
        expect(locate_chips(page, "But not these")).to_have_count(3)
        expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
        expect(page.locator("#own")).to_have_value("^currency(Euro)")
        page.get_by_role("button", name="Score").click()
        expect(locate_chips(page.locator(".card", has_text="yours"), "Wrongly included")).to_have_text(
            ["Finland", "Spain"]
        )

        page.get_by_role("button", name="Clear").click()
        page.get_by_text("Browse the relations").click()
        expect(page.get_by_role("list", name="Relations", exact=True).get_by_role("button")).to_have_count(7)
        page.get_by_label("Find a relation").fill("zone")
        page.get_by_role("button", name="time zone").click()
        expect(page.locator("#own")).to_have_value("time_zone()")


def test_error_message_is_visible_in_narrow_viewport(browser, demo_client):
    address = "#" + "&".join(f"observation={name}" for name in ("Estonia", "Latvia", "Peru", "Togo", "Cuba", "Chad"))
    with open_page(browser, demo_client, address, viewport={"width": 360, "height": 560}) as page:
        page.get_by_text("Steer the search").click()
        enter_name(page, "Narnia")
        expect(page.get_by_text("was not recognised")).to_be_in_viewport(ratio=1)
        page.locator("#own").fill("borders(")
        page.keyboard.press("Enter")
        expect(page.get_by_text("at character")).to_be_in_viewport(ratio=1)


def test_right_to_left_names_keep_their_order_and_long_names_do_not_overlap(browser, start_server, tmp_path):
    long_names = [
        "Royal Society for the Encouragement of Arts, Manufactures and Commerce " * 2,
        "W" * 70,
        "東京都千代田区" * 6,
    ]
    facts = [(name, "עיר", "القاهرة") for name in ("أحمد", "שרה")]
    facts += [
        (name, f"is {long_names[n - 1]}".strip(), tail.strip()) for name in "ab" for n, tail in enumerate(long_names)
    ]
    with (
        build_store(tmp_path, facts) as store,
        start_server(store.directory) as server,
        open_page(browser, server) as page,
    ):
        paste_text(page, "أحمد\nשרה")
        page.get_by_role("button", name="Evidence").first.click()
        expect(lines := page.locator(".evidence ul li")).to_have_count(2)
        for line in lines.all():
            head, relation, tail = (name.bounding_box()["x"] for name in line.locator("bdi").all())
            assert head < relation < tail and line.locator("bdi").last.inner_text() == "القاهرة"

        page.get_by_text("Steer the search").click()
        conjunction = " and ".join(
            f'^"is {long_names[n - 1].strip()}"("{tail.strip()}")' for n, tail in enumerate(long_names)
        )
        page.locator("#own").fill(f'{conjunction} and count(^"is {long_names[1]}"()) >= 1')
        page.keyboard.press("Enter")
        expect(drawing := page.locator(".card", has_text="yours").get_by_role("img")).to_be_visible()
        assert all(name.replace(" ", "") in drawing.text_content().replace(" ", "") for name in long_names)
        drawing_box, boxes = drawing.bounding_box(), [text.bounding_box() for text in drawing.locator("text").all()]
        for box in boxes:
            for start, size in (("x", "width"), ("y", "height")):
                assert (
                    drawing_box[start] <= box[start]
                    and box[start] + box[size] <= drawing_box[start] + drawing_box[size]
                )
        for box, other_box in combinations(boxes, 2):
            assert (
                abs(box["y"] - other_box["y"]) > 10
                or box["x"] + box["width"] <= other_box["x"]
                or other_box["x"] + other_box["width"] <= box["x"]
            )
