"""The HTTP application."""

from collections.abc import Sequence
from importlib.metadata import version

from fastapi import APIRouter, FastAPI
from prometheus_client import CollectorRegistry
from starlette.middleware.cors import CORSMiddleware

from rollcast.api.auth import Access
from rollcast.api.http import request_log
from rollcast.api.http.auth import AuthMiddleware
from rollcast.api.http.problems import MEDIA_TYPE, Problem, handle_errors


def create_app(
    routers: Sequence[APIRouter], access: Access, host: str, registry: CollectorRegistry
) -> FastAPI:
    problem = {
        "description": "A problem",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
    app = FastAPI(
        title="Rollcast",
        version=version("rollcast"),
        redoc_url=None,
        redirect_slashes=False,
        separate_input_output_schemas=False,
        responses={"4XX": problem, "5XX": problem},
    )
    handle_errors(app)
    app.add_middleware(AuthMiddleware, access=access, host=host)
    app.add_middleware(request_log.RequestLog, registry=registry)
    if access.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=access.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            allow_private_network=True,
            expose_headers=["Location", request_log.HEADER],
        )
    for router in routers:
        app.include_router(router)
    return app
