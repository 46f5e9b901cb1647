"""/v1/projects, /v1/tokens, /v1/nodes and /v1/audit."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from authz.control import audit, fleet, inputs, projects, tokens
from authz.control.api.common import Call, PathId, takes
from authz.control.http import json_response
from authz.core.keys import Env

router = APIRouter(prefix="/v1")

ById = Annotated[inputs.IdPaging, Query()]


@router.post("/projects", status_code=201, openapi_extra=takes(inputs.NewProject))
async def create_project(call: Call) -> Response:
    request = await call.body(inputs.NewProject)
    return json_response(await call.run(projects.create_project, request), 201)


@router.get("/projects")
async def list_projects(call: Call, wanted: ById) -> Response:
    return json_response(await call.run(projects.list_projects, wanted))


@router.get("/projects/{project_id}")
async def get_project(call: Call, project_id: PathId) -> Response:
    return json_response(await call.run(projects.get_project, project_id))


@router.patch("/projects/{project_id}", openapi_extra=takes(inputs.ProjectUpdate))
async def update_project(call: Call, project_id: PathId) -> Response:
    request = await call.body(inputs.ProjectUpdate)
    return json_response(await call.run(projects.update_project, project_id, request))


@router.post("/tokens", status_code=201, openapi_extra=takes(inputs.NewToken))
async def create_token(call: Call) -> Response:
    return json_response(await call.run(tokens.create_token, await call.body(inputs.NewToken)), 201)


@router.get("/tokens")
async def list_tokens(call: Call, wanted: ById) -> Response:
    return json_response(await call.run(tokens.list_tokens, wanted))


@router.get("/tokens/{token_id}")
async def get_token(call: Call, token_id: PathId) -> Response:
    return json_response(await call.run(tokens.get_token, token_id))


@router.post("/tokens/{token_id}/revoke")
async def revoke_token(call: Call, token_id: PathId) -> Response:
    return json_response(await call.run(tokens.revoke_token, token_id))


@router.get("/nodes")
async def list_nodes(call: Call, wanted: Annotated[inputs.NodeFilter, Query()]) -> Response:
    return json_response(await call.run(fleet.list_nodes, wanted))


@router.delete("/nodes/{node_id}")
async def forget_node(
    call: Call,
    node_id: PathId,
    instance_id: PathId | None = None,
    project_id: PathId | None = None,
    env: Env | None = None,
) -> Response:
    return json_response(await call.run(fleet.forget_node, node_id, instance_id, project_id, env))


@router.get("/audit")
async def list_audit(call: Call, wanted: Annotated[inputs.AuditFilter, Query()]) -> Response:
    return json_response(await call.run(audit.list_entries, wanted))
