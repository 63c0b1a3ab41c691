"""Builds the FastAPI application from its routes and middleware."""

from datetime import date
from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route

from ctxflow_cli.service import (
    chat_routes,
    context_routes,
    flow_routes,
    history_routes,
    memory_routes,
    page_routes,
    question_routes,
    response_routes,
    run_routes,
)
from ctxflow_cli.service.errors import ApiError, Json, Refusal, handle_errors
from ctxflow_cli.service.mcp_endpoint import McpEndpoint
from ctxflow_cli.service.middleware import RequestGuard, RequestPolicy
from ctxflow_cli.service.readiness import Readiness
from ctxflow_cli.service.state import CurrentRequest, Service

_ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Refusal, "description": "The request was refused. `param` names the field."},
    "5XX": {"model": Refusal, "description": "A model, a source or the store has failed."},
}

_service_router = APIRouter(tags=["service"])


@_service_router.get("/healthz")
async def health(request: Request) -> Json:
    """Report that the service is up. No token is needed.

    `broken_flows` counts the flows that failed to reload, whose last good version is being served.
    """
    return Json({"status": "ok", "broken_flows": request.app.state.service.flows.broken})


@_service_router.get("/readyz")
async def ready(request: Request) -> Json:
    """Report whether the store can be read, with 503 if it cannot. No token is needed."""
    if not await request.app.state.readiness.is_ready():
        raise ApiError(503, "the store has failed or does not answer; see the service's log")
    return Json({"status": "ok"})


@_service_router.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}}
)
async def metrics(request: CurrentRequest) -> Response:
    """Return the service's metrics, in Prometheus's format."""
    if request.caller.is_limited:
        raise ApiError(
            403, "a token that is limited to some users or flows cannot read the metrics"
        )
    return Response(
        generate_latest(request.service.metrics.registry), media_type=CONTENT_TYPE_LATEST
    )


@_service_router.get("/v1/usage")
async def usage(request: CurrentRequest, since: date | None = None) -> Json:
    """Return each tenant's model calls, tokens and cost, by day in UTC. A tenant sees its own."""
    if request.caller.is_limited and not request.caller.tenant:
        raise ApiError(403, "only a tenant's token, or one with no limit, can read the usage")
    return Json(
        {"usage": await request.service.usage.report(request.caller.tenant, str(since or ""))}
    )


def make_app(service: Service, policy: RequestPolicy) -> FastAPI:
    app = FastAPIOffline(
        title="ctxflow",
        version=version("ctxflow"),
        redoc_url=None,
        static_url="/docs-files",
        responses=_ERROR_RESPONSES,
        default_response_class=Json,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    app.state.readiness = Readiness()
    for router in (
        flow_routes.router,
        run_routes.router,
        question_routes.router,
        history_routes.router,
        chat_routes.router,
        response_routes.router,
        context_routes.router,
        memory_routes.router,
        page_routes.router,
        _service_router,
    ):
        app.include_router(router)
    mcp = McpEndpoint(policy.max_body_bytes)
    app.routes.append(Route("/mcp", mcp, methods=["GET", "POST", "DELETE"]))
    handle_errors(app)
    app.add_middleware(RequestGuard, policy=policy, metrics=service.metrics)
    if policy.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=list(policy.origins),
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["X-Ctxflow-Session", "X-Ctxflow-Ignored"],
        )
    if policy.tokens:
        schema = app.openapi()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        schema["security"] = [{"token": []}]
        for path in ("/healthz", "/readyz"):
            schema["paths"][path]["get"]["security"] = []
    return app
