"""The HTTP application."""

from importlib.metadata import version

from fastapi import FastAPI
from fastapi.responses import RedirectResponse

from rollcast.jobs.board import JobBoard
from rollcast.serving.access import Access
from rollcast.serving.actor import Actor
from rollcast.store.store import Store
from rollcast.web.guard import Guard
from rollcast.web.jobs import job_routes
from rollcast.web.policies import policy_routes
from rollcast.web.problems import Problem, handle_errors


def create_app(store: Store, actor: Actor, board: JobBoard, access: Access) -> FastAPI:
    app = FastAPI(
        title="Rollcast",
        version=version("rollcast"),
        redoc_url=None,
        separate_input_output_schemas=False,
        responses={"4XX": {"model": Problem}, "5XX": {"model": Problem}},
    )
    handle_errors(app)
    app.add_middleware(Guard, access=access)
    app.include_router(policy_routes(actor.catalog, actor.limits))
    app.include_router(job_routes(board, actor.limits))

    @app.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @app.get("/healthz", tags=["probes"])
    async def alive() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", tags=["probes"])
    def ready() -> dict[str, str]:
        """Whether the store and the queue both answer."""
        store.check()
        board.queue.depth()
        return {"status": "ok"}

    return app
