"""HTML in which every string is text, unless it was made here."""

from collections.abc import Iterable
from html import escape


class Html(str):
    pass


def joined(parts: Iterable[str]) -> Html:
    return Html("".join(part if isinstance(part, Html) else escape(part) for part in parts))


def tag(name: str, /, *children: str, **attributes: object) -> Html:
    """`name` may end in classes, as in `p.note`."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
    listed = "".join(f' {key}="{escape(str(value))}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>{joined(children)}</{name}>")


def table(headings: list[str], rows: Iterable[list[str]]) -> Html:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("div.card.wide", tag("table", tag("thead", head), tag("tbody", *body)))
