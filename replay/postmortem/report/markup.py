"""Pieces of HTML. Each function escapes the text that it is given, unless that is `Html` already."""

from collections.abc import Iterable, Mapping, Sequence
from html import escape


class Html(str):
    """Markup that is safe to put in the page."""


def tag(name: str, *content: str, css: str = "", is_open: bool = False) -> Html:
    inner = "".join(part if isinstance(part, Html) else escape(part) for part in content)
    attributes = (f' class="{escape(css)}"' if css else "") + (" open" if is_open else "")
    return Html(f"<{name}{attributes}>{inner}</{name}>")


def section(heading: str, content: Iterable[str]) -> Html:
    """Nothing, if it has no content."""
    parts = list(filter(None, content))
    return Html(tag("section", tag("h2", heading), *parts) + "\n" if parts else "")


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> Html:
    """Nothing, if it has no rows."""
    body = [Html(tag("tr", *(tag("td", cell) for cell in row)) + "\n") for row in rows]
    if not body:
        return Html()
    return tag("div", tag("table", tag("tr", *(tag("th", heading) for heading in headings)), *body), css="wide")


def facts(values: Mapping[str, str]) -> Html:
    """Those that are not empty, each beside its name."""
    return tag("dl", *(Html(tag("dt", name) + tag("dd", value)) for name, value in values.items() if value))


def quiet(text: str) -> Html:
    return tag("p", text, css="quiet")


def code(text: str) -> Html:
    return tag("code", text) if text else Html()
