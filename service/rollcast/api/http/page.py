"""The page: plain files, with no build step and nothing from outside."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from rollcast.errors import NotFoundError

_FILES = {file.name: file for file in Path(__file__).with_name("static").iterdir()}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
}


def page_routes() -> APIRouter:
    """The routes that serve the page's files."""
    router = APIRouter(include_in_schema=False)

    @router.get("/")
    async def get_page() -> FileResponse:
        return await get_page_part("index.html")

    @router.get("/page/{name}")
    async def get_page_part(name: str) -> FileResponse:
        if name not in _FILES:
            raise NotFoundError("The page has no such file.")
        return FileResponse(_FILES[name], headers=_HEADERS)

    return router
