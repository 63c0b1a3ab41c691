"""Serves the page's files, and the route with which it formats text."""

import asyncio
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Response
from fastapi.responses import FileResponse
from pydantic import Field

from ctxflow_cli.service.errors import Json
from ctxflow_cli.service.markdown_tree import markdown_tree
from ctxflow_cli.service.state import Body

router = APIRouter(tags=["page"])

_FOLDER = Path(__file__).parent.parent / "page"
# A system's own table of types can be wrong, and a browser runs no module of the wrong type.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_FILES = {each.name: each for each in _FOLDER.iterdir() if each.suffix in _TYPES}
_REPORT_FRAME = "report.html"
_MAX_CHARACTERS = 200_000

_NOTHING_ELSE = "default-src 'none'; base-uri 'none'; form-action 'none'"
_COMMON_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "private, no-cache",
}
_PAGE_HEADERS = _COMMON_HEADERS | {
    "Content-Security-Policy": (
        f"{_NOTHING_ELSE}; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    )
}
REPORT_HEADERS = _COMMON_HEADERS | {
    "Content-Security-Policy": f"{_NOTHING_ELSE}; style-src 'unsafe-inline'; frame-ancestors 'self'"
}


class Markdown(Body):
    text: Annotated[str, Field(max_length=_MAX_CHARACTERS)]


@router.get("/", include_in_schema=False)
async def index() -> Response:
    return await page_file("index.html")


@router.get("/page/{name}", include_in_schema=False)
async def page_file(name: str) -> Response:
    if name not in _FILES:
        raise HTTPException(404)
    headers = REPORT_HEADERS if name == _REPORT_FRAME else _PAGE_HEADERS
    return FileResponse(_FILES[name], headers=headers, media_type=_TYPES[_FILES[name].suffix])


@router.post("/v1/markdown")
async def parse_markdown(body: Markdown) -> Json:
    """Parse Markdown into `nodes`, which are texts and elements. No HTML is passed through."""
    return Json({"nodes": await asyncio.to_thread(markdown_tree, body.text)})
