"""/v1/keys and /v1/tenants."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response

from authz.control import imports, inputs, key_search, keys, minting, tenants
from authz.control.access import OPERATORS
from authz.control.api.common import Call, PathId, Wait, takes
from authz.control.http import MAX_BULK_BODY_BYTES, json_response

router = APIRouter(prefix="/v1")

IdempotencyKey = Annotated[str | None, Header()]


@router.post("/keys", status_code=201, openapi_extra=takes(inputs.NewKey))
async def mint_key(call: Call, waiting: Wait, idempotency_key: IdempotencyKey = None) -> Response:
    written = await call.run(minting.mint, await call.body(inputs.NewKey), idempotency_key)
    return await call.answer_write(written, waiting, 201)


@router.get("/keys")
async def list_keys(call: Call, wanted: Annotated[inputs.KeyFilter, Query()]) -> Response:
    return json_response(await call.run(key_search.list_keys, wanted))


@router.post("/keys/import", openapi_extra=takes(inputs.Import))
async def import_keys(call: Call, waiting: Wait) -> Response:
    call.caller.require(*OPERATORS)
    request = await call.body(inputs.Import, MAX_BULK_BODY_BYTES)
    written = await asyncio.get_running_loop().run_in_executor(
        call.replica.import_thread, imports.import_keys, call.replica.control, call.caller, request
    )
    return await call.answer_write(written, waiting)


@router.post("/keys/revoke", openapi_extra=takes(inputs.BulkRevocation))
async def revoke_keys(call: Call, waiting: Wait) -> Response:
    call.caller.require(*OPERATORS)
    request = await call.body(inputs.BulkRevocation, MAX_BULK_BODY_BYTES)
    return await call.answer_revocation(await call.run(keys.revoke_keys, request), waiting)


@router.get("/keys/{key_id}")
async def get_key(call: Call, key_id: PathId) -> Response:
    return json_response(await call.run(keys.get_key, key_id))


@router.patch("/keys/{key_id}", openapi_extra=takes(inputs.KeyUpdate))
async def update_key(call: Call, key_id: PathId, waiting: Wait) -> Response:
    written = await call.run(keys.update_key, key_id, await call.body(inputs.KeyUpdate))
    return await call.answer_write(written, waiting)


@router.post("/keys/{key_id}/revoke")
async def revoke_key(call: Call, key_id: PathId, waiting: Wait) -> Response:
    return await call.answer_revocation(await call.run(keys.revoke_key, key_id), waiting)


@router.post("/keys/{key_id}/rotate", status_code=201, openapi_extra=takes(inputs.Rotation))
async def rotate_key(
    call: Call, key_id: PathId, waiting: Wait, idempotency_key: IdempotencyKey = None
) -> Response:
    request = await call.body(inputs.Rotation)
    written = await call.run(minting.rotate, key_id, request, idempotency_key)
    return await call.answer_write(written, waiting, 201)


@router.get("/tenants")
async def list_tenants(call: Call, wanted: Annotated[inputs.TenantFilter, Query()]) -> Response:
    return json_response(await call.run(tenants.list_tenants, wanted))


@router.get("/tenants/{tenant_id}")
async def get_tenant(
    call: Call, tenant_id: PathId, where: Annotated[inputs.InFeed, Query()]
) -> Response:
    return json_response(await call.run(tenants.get_tenant, tenant_id, where))


@router.patch("/tenants/{tenant_id}", openapi_extra=takes(inputs.TenantUpdate))
async def update_tenant(call: Call, tenant_id: PathId, waiting: Wait) -> Response:
    written = await call.run(tenants.update_tenant, tenant_id, await call.body(inputs.TenantUpdate))
    return await call.answer_write(written, waiting)


@router.post("/tenants/{tenant_id}/revoke", openapi_extra=takes(inputs.InFeed))
async def revoke_tenant(call: Call, tenant_id: PathId, waiting: Wait) -> Response:
    written = await call.run(tenants.revoke_tenant, tenant_id, await call.body(inputs.InFeed))
    return await call.answer_revocation(written, waiting)
