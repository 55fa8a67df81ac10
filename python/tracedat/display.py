"""How things show themselves in a notebook."""

from collections.abc import Iterable
from html import escape


def html_table(caption: str, headings: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def line(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = line("th", headings) + "".join(line("td", row) for row in rows)
    # The classes keep a notebook from taking text between dollar signs for a formula.
    classes = "tex2jax_ignore mathjax_ignore"
    return f'<table class="{classes}"><caption>{escape(caption)}</caption>{body}</table>'
