"""The application: its routes, inside its gate."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ctxflow_cli.service import chat_routes, context_routes, run_routes
from ctxflow_cli.service.errors import ApiError, Json, Refusal, handle_errors
from ctxflow_cli.service.middleware import RequestGuard, Rules
from ctxflow_cli.service.state import CurrentRequest, Service

_REFUSALS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "`param` names the field that is at fault."},
    "5XX": {"model": Refusal, "description": "A model, a source or the store has failed."},
}

_own = APIRouter(tags=["service"])


@_own.get("/healthz")
async def health(request: Request) -> Json:
    """It needs no token. `broken_flows` counts those whose last good version is being served."""
    return Json({"status": "ok", "broken_flows": request.app.state.service.flows.broken})


@_own.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(visit: CurrentRequest) -> Response:
    if visit.caller.only:
        raise ApiError(403, "a token that is limited to one user cannot read the metrics")
    return Response(generate_latest(visit.service.metrics.registry), media_type=CONTENT_TYPE_LATEST)


def make_app(service: Service, rules: Rules) -> FastAPI:
    app = FastAPIOffline(
        title="ctxflow",
        version=version("ctxflow"),
        redoc_url=None,
        static_url="/docs-files",
        responses=_REFUSALS,
        default_response_class=Json,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    for router in (run_routes.router, chat_routes.router, context_routes.router, _own):
        app.include_router(router)
    handle_errors(app)
    app.add_middleware(RequestGuard, rules=rules, metrics=service.metrics)
    if rules.origins:
        every = ["*"]
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(rules.origins),
            allow_methods=every,
            allow_headers=every,
        )
    if rules.tokens:
        described = app.openapi()
        described["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        described["security"], described["paths"]["/healthz"]["get"]["security"] = (
            [{"token": []}],
            [],
        )
    return app
