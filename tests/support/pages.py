"""Reading and pointing at the report, as drawn in a browser."""

from pathlib import Path

_MIDDLE = """([row, number]) => {
    const map = $("cells");
    const place = () => new DOMPoint(number, row + 0.5).matrixTransform(map.getScreenCTM());
    if (place().y < 150 || place().y > innerHeight - 50) scrollBy(0, place().y - innerHeight / 2);
    return [place().x, place().y];
}"""
_COLOURS = """(row) => {
    const {x, width} = $("cells").viewBox.baseVal;
    const shapes = [...$("cells").querySelectorAll(".cell")];
    const middle = (i) => new DOMPoint(x + i + 0.5, row + 0.5);
    const at = (i) => shapes.filter((shape) => shape.isPointInFill(middle(i)));
    return Array.from({length: width}, (_, i) => at(i).map((shape) => shape.classList[1]).join());
}"""


def open_file(page, name="report.html"):
    page.goto(Path(name).resolve().as_uri())


def traces(page, chart):
    """The x and y of each of a chart's traces, by name."""
    return page.evaluate(
        "chart => Object.fromEntries(chart.data.map(({name, x, y}) => [name, [x, y]]))",
        page.locator(chart).element_handle(),
    )


def map_extent(page):
    """The number of rows, and the first and the last round."""
    left, _, width, rows = map(float, page.locator("#cells").get_attribute("viewBox").split())
    return rows, left + 0.5, left + width - 0.5


def row_labels(page):
    return page.locator("#rows li").all_text_contents()


def painted(page, label):
    """The outcome in whose colour each of a row's cells is drawn."""
    return page.evaluate(_COLOURS, row_labels(page).index(label))


def point_at(page, label, number):
    """Move the mouse to a client's cell of a round, and return its place."""
    place = page.evaluate(_MIDDLE, [row_labels(page).index(label), number])
    page.mouse.move(*place)
    return place


def click_cell(page, label, number):
    """Return what the panel then says of that round."""
    page.mouse.click(*point_at(page, label, number))
    return page.locator("#verdict").inner_text()


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def zoom_map(page, first, last):
    label = row_labels(page)[0]
    drag(page, point_at(page, label, first), point_at(page, label, last))


def zoom_chart(page, name):
    """To the middle half of its width."""
    (chart := page.locator(f"#{name} .nsewdrag")).scroll_into_view_if_needed()
    frame = chart.bounding_box()
    y = frame["y"] + frame["height"] / 2
    drag(page, *((frame["x"] + frame["width"] * share, y) for share in (0.25, 0.75)))


def x_range(page, name):
    return page.evaluate("name => $(name).layout.xaxis.range", name)
