"""The page and the game: plain files, with no build step and nothing from outside."""

from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import FileResponse

from rollcast.errors import NotFoundError

_HERE = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-cache",
}


def _client_folder() -> Path:
    """The JavaScript client: a wheel has a copy here, and a checkout has the original."""
    packaged = _HERE / "client"
    return packaged if packaged.is_dir() else _HERE.parents[3] / "clients/js/src"


def page_routes(grpc_address: str | None = None) -> APIRouter:
    """The routes that serve the page's files. A server that does not act has no `grpc_address`."""
    router = APIRouter(include_in_schema=False)
    files = {file.name: file for file in (_HERE / "static").iterdir()}
    files |= {f"client/{file.name}": file for file in _client_folder().glob("*.js")}

    @router.get("/")
    async def get_page() -> FileResponse:
        return await get_page_part("index.html")

    @router.get("/play")
    async def get_game() -> FileResponse:
        return await get_page_part("play.html")

    @router.get("/page/server.json")
    async def describe_server() -> dict[str, int | None]:
        return {"grpc_port": int(grpc_address.rpartition(":")[2]) if grpc_address else None}

    @router.get("/page/{name:path}")
    async def get_page_part(name: str) -> FileResponse:
        if name not in files:
            raise NotFoundError("The page has no such file.")
        return FileResponse(files[name], headers=_HEADERS)

    return router
