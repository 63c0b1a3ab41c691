"""Parses Markdown into a tree of elements, so that a page can show it without parsing any HTML."""

import re
from collections.abc import Iterator
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from pygments.lexers import get_lexer_by_name
from pygments.token import Comment, Generic, Keyword, Name, Number, String
from pygments.util import ClassNotFound

Node = str | dict[str, Any]
"""Text, or an element with its `tag`, `attributes` and `children`."""

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_PARSER.disable("reference")  # A line such as `[1]: faq.md` would not be shown at all.
_LINK = re.compile(r"(https?://|mailto:)", re.IGNORECASE)
# CommonMark does not end bold text between punctuation and a letter, as in **注意：**正文.
_CJK_BOLD = re.compile(
    r"\*\*(?=[^*\s])(?=[^*]*[\u2018-\u201d\u3000-\u9fff\uff00-\uffef])([^*]+)\*\*"
)
_MAX_HIGHLIGHTED_CHARACTERS = 20_000
_CLASSES = {
    Keyword: "keyword",
    String: "string",
    Comment: "comment",
    Number: "number",
    Name.Function: "name",
    Name.Class: "name",
    Name.Tag: "keyword",
    Generic.Inserted: "added",
    Generic.Deleted: "removed",
}


def markdown_tree(text: str) -> list[Node]:
    """Return the elements of a text. HTML in it stays text, and a picture becomes a link."""
    try:
        return _children(SyntaxTreeNode(_PARSER.parse(text)))
    except RecursionError:  # Emphasis can be nested without limit.
        return [_element("p", [text])]


def _element(tag: str, children: list[Node], attributes: dict[str, Any] | None = None) -> Node:
    return {"tag": tag, "attributes": attributes or {}, "children": children}


def _children(node: SyntaxTreeNode) -> list[Node]:
    return [each for child in node.children for each in _converted(child)]


def _converted(node: SyntaxTreeNode) -> list[Node]:
    match node.type:
        case "text":
            parts = enumerate(_CJK_BOLD.split(node.content))
            return [_element("strong", [each]) if n % 2 else each for n, each in parts if each]
        case "softbreak" | "hardbreak":
            return [_element("br", [])]
        case "code_inline":
            return [_element("code", [node.content])]
        case "fence" | "code_block":
            language = "".join(node.info.split()[:1])
            code = _element("code", [*_highlighted(node.content.removesuffix("\n"), language)])
            return [_element("pre", [code], {"data-language": language})]
        case "link" | "image":
            url = str(node.attrs.get("href") or node.attrs.get("src") or "")
            label = _children(node) or [url]
            return [_element("a", label, {"href": url})] if _LINK.match(url) else label
        case _ if node.type == "inline" or node.hidden:
            return _children(node)
    attributes: dict[str, Any] = {"start": node.attrs["start"]} if "start" in node.attrs else {}
    if "style" in node.attrs:  # It is a table cell's alignment.
        attributes["class"] = str(node.attrs["style"]).partition(":")[2]
    return [_element(node.tag, _children(node), attributes)]


def _highlighted(code: str, language: str) -> Iterator[Node]:
    try:
        lexer = get_lexer_by_name(language, stripnl=False, ensurenl=False)
    except ClassNotFound:
        lexer = None
    if lexer is None or len(code) > _MAX_HIGHLIGHTED_CHARACTERS:
        yield code
        return
    for kind, text in lexer.get_tokens(code):
        name = next((name for parent, name in _CLASSES.items() if kind in parent), None)
        yield _element("span", [text], {"class": name}) if name else text
