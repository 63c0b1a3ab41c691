import pytest

from ctxflow_cli.service.markdown_tree import markdown_tree


def outline(node):
    if isinstance(node, str):
        return node
    attributes = "".join(f" {value}" for value in node["attributes"].values() if value)
    return f"({node['tag']}{attributes}:{''.join(map(outline, node['children']))})"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a\nb", "(p:a(br:)b)"),
        ("3. x\n4. y", "(ol 3:(li:x)(li:y))"),
        ("**注意：**正文", "(p:(strong:注意：)正文)"),
        ("2 ** 3 ** 4", "(p:2 ** 3 ** 4)"),
        ("|a|\n|-:|\n|1|", "(table:(thead:(tr:(th right:a)))(tbody:(tr:(td right:1))))"),
        ("```python\nif x", "(pre python:(code:(span keyword:if) x))"),
        ("```nonesuch\n<a>\n```", "(pre nonesuch:(code:<a>))"),
        ("<script>alert(1)</script>", "(p:<script>alert(1)</script>)"),
        ("[a](https://example.com/)", "(p:(a https://example.com/:a))"),
        ("[a](javascript:alert(1))", "(p:[a](javascript:alert(1)))"),
        ("[a](/v1/context) [b](//example.com)", "(p:a b)"),
        ("![cat](https://example.com/c.png)", "(p:(a https://example.com/c.png:cat))"),
        ("![](data:image/png;base64,AAAA)", "(p:data:image/png;base64,AAAA)"),
    ],
)
def test_markdown_becomes_harmless_elements(text, expected):
    assert "".join(map(outline, markdown_tree(text))) == expected


def test_endless_nesting_stays_text():
    text = "*" * 5000 + "a" + "*" * 5000
    assert "".join(map(outline, markdown_tree(text))) == f"(p:{text})"


def test_a_line_that_looks_like_a_link_definition_is_shown():
    assert "".join(map(outline, markdown_tree("[1]: faq.md"))) == "(p:[1]: faq.md)"
