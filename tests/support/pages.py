"""Reading and pointing at the report's charts, as drawn in a browser."""


def traces(page, chart):
    """The x and y of each of a chart's traces, by name."""
    return page.evaluate(
        "chart => Object.fromEntries(chart.data.map(({name, x, y}) => [name, [x, y]]))",
        page.locator(chart).element_handle(),
    )


def map_shape(page):
    return page.evaluate("() => { const {z} = $('map').data[0]; return [z.length, z[0].length] }")


def row_labels(page):
    return [text for _, text in placed_row_labels(page)]


def placed_row_labels(page):
    """The height and the text of each of the map's labels, from the top."""
    script = "all => all.map(each => [each.getBoundingClientRect().y, each.textContent])"
    return sorted(page.locator("#map .ytick text").evaluate_all(script))


def point_at(page, row, column):
    """Move the mouse to a cell of the map, and return its place."""
    rows, columns = map_shape(page)
    box = page.locator("#map .nsewdrag").bounding_box()
    x = box["x"] + box["width"] * (column + 0.5) / columns
    y = box["y"] + box["height"] * (row + 0.5) / rows
    page.mouse.move(x, y)
    return x, y
