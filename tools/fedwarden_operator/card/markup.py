"""Building a page as a tree, in which a string can only ever be text."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str


def element(tag: str, *children: Content, style: str = "", **attributes: object) -> Element:
    """`style` is the element's class. In an attribute's name, `_` stands for `-`."""
    given = {key.replace("_", "-"): _visible(str(value)) for key, value in attributes.items()}
    made = Element(tag, given | ({"class": style} if style else {}))
    for child in children:
        if isinstance(child, Element):
            made.append(child)
        elif len(made):
            made[-1].tail = (made[-1].tail or "") + _visible(child)
        else:
            made.text = (made.text or "") + _visible(child)
    return made


def section(name: str, title: str, parts: Iterable[Element]) -> Element:
    return element("section", element("h2", title), *parts, id=name)


def paragraph(*children: Content) -> Element:
    return element("p", *children)


def note(*children: Content) -> Element:
    return element("p", *children, style="note")


def bullets(items: Iterable[Content]) -> Element:
    return element("ul", *(element("li", item) for item in items))


def table(header: Sequence[str], rows: Iterable[Sequence[Content]], style: str = "") -> Element:
    """The first cell names the row. A short row's last cell spans the remaining columns."""
    body = element("tbody")
    for first, *cells in rows:
        body.append(row := element("tr", element("th", first, scope="row")))
        row.extend([element("td", cell) for cell in cells])
        if (missing := len(header) - len(row)) > 0:
            row[-1].set("colspan", str(missing + 1))
    head = element("thead", element("tr", *(element("th", each, scope="col") for each in header)))
    return element("table", *[head] * bool(header), body, style=style)


def _visible(text: str) -> str:
    """Escape control characters, with which a name could reorder or hide the text around it."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
