"""Keys: what the API takes and gives."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    StrictBool,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from authz.api import values
from authz.api.errors import Invalid
from authz.api.fleet import Receipt
from authz.api.operation import Operation
from authz.api.paging import FeedFilter, NumberCursor, Page
from authz.api.values import (
    Answer,
    Id,
    InFeed,
    Input,
    Moment,
    Nothing,
    RateLimit,
    SearchText,
    Text,
    one_of,
)
from authz.core.fields import CANARY_TENANT
from authz.core.keys import Env
from authz.core.scopes import CANARY_SCOPE
from authz.runtime.values import Duration

MAX_BULK = 10_000
EXPIRING_SECONDS = 7 * 86_400  # a key with less left is about to expire

KeyState = Literal["active", "disabled", "expired", "revoked"]


def refuse_reserved(tenant_id: str, scopes: Sequence[str] = ()) -> None:
    if tenant_id == CANARY_TENANT:
        raise Invalid.field("tenant_id", f"{CANARY_TENANT} is reserved for the canary")
    if CANARY_SCOPE in scopes:
        raise Invalid.field("scopes", f"{CANARY_SCOPE} is reserved for the canary")


class KeyFields(Input):
    name: Text | None = None
    external_id: Text | None = None
    scopes: values.Scopes = Field(default_factory=list)
    expires_at: values.Time | None = None
    rate_limits: values.RateLimits = Field(default_factory=list)
    quota: values.Quota | None = None
    allowed_cidrs: values.Cidrs = Field(default_factory=list)
    metadata: values.Metadata = Field(default_factory=dict)


class NewKey(KeyFields, InFeed):
    tenant_id: Id


class KeyUpdate(KeyFields):
    """Only the fields that are given change."""

    disabled: StrictBool = False


class Rotation(Input):
    grace_seconds: values.GraceSeconds
    expires_at: values.Time | None = Field(
        default=None,
        description="The new key's. If left out, the old key's, unless that is about to come.",
    )


class BulkRevocation(Input):
    model_config = one_of("ids", "keys", "sha256")

    ids: Annotated[list[Id], Field(max_length=MAX_BULK)] | None = None
    keys: Annotated[list[values.Plaintext], Field(max_length=MAX_BULK)] | None = None
    sha256: Annotated[list[values.Sha256], Field(max_length=MAX_BULK)] | None = None
    project_id: Id | None = None
    env: Env | None = None

    @model_validator(mode="after")
    def _check_one_list(self) -> Self:
        if sum(given is not None for given in (self.ids, self.keys, self.sha256)) != 1:
            raise ValueError("give exactly one of ids, keys and sha256")
        return self


def _one_error(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("expected the next_cursor of an earlier page") from None


_KeyCursor = Annotated[
    NumberCursor | Annotated[str, Field(pattern="^key_[0-9A-Za-z]{1,64}$")],  # a tenant token's
    WrapValidator(_one_error),
]


class KeyFilter(FeedFilter):
    cursor: _KeyCursor | None = None
    tenant_id: Id | None = None
    state: KeyState | None = None
    external_id: SearchText | None = None
    sha256: values.Sha256 | None = None
    unused_for: Duration | None = None
    never_used: bool = False
    expires_before: values.QueryTime | None = None
    search: SearchText | None = None


class Key(Answer):
    id: str
    project_id: str
    env: Env
    tenant_id: str
    name: str | None
    external_id: str | None
    display_prefix: str | None
    sha256: str
    state: KeyState
    disabled: bool
    tenant_disabled: bool
    epoch: int
    scopes: list[str]
    rate_limits: list[RateLimit]
    quota: values.Quota | None
    quota_used: int | None = None
    quota_resets_at: Moment | None = None
    allowed_cidrs: list[str]
    metadata: dict[str, Any]
    expires_at: Moment | None
    revoked_at: Moment | None
    rotated_to: str | None
    counted_as: str | None = None  # the key whose counts it shares, as after a rotation
    created_at: Moment
    last_used_at: Moment | None  # when it was last admitted
    last_refused_at: Moment | None = None
    receipt: Receipt | None = None  # after a write that waited


class MintedKey(Key):
    key: str = Field(repr=False)
    rotated_from: str | None = None


class RevokedKey(Answer):
    id: str


class KeyReceipt(Receipt, RevokedKey):
    pass


@dataclass(slots=True)  # a command may hold a million
class Match:
    index: int  # in the request
    id: str
    project_id: str
    env: Env
    tenant_id: str
    name: str | None
    display_prefix: str | None
    already_revoked: bool


class RevokedKeys(Answer):
    matched: list[Match]
    unmatched: list[int]


class BulkReceipt(Receipt, RevokedKeys):
    pass


_ONE = "/v1/keys/{key_id}"
MINT_KEY = Operation(
    "mint_key", "POST", "/v1/keys", NewKey, MintedKey, 201, waits=True, is_idempotent=True
)
LIST_KEYS = Operation("list_keys", "GET", "/v1/keys", KeyFilter, Page[Key])
GET_KEY = Operation("get_key", "GET", _ONE, Nothing, Key)
UPDATE_KEY = Operation("update_key", "PATCH", _ONE, KeyUpdate, Key, waits=True)
ROTATE_KEY = Operation(
    "rotate_key", "POST", f"{_ONE}/rotate", Rotation, MintedKey, 201, waits=True, is_idempotent=True
)
REVOKE_KEY = Operation("revoke_key", "POST", f"{_ONE}/revoke", Nothing, KeyReceipt, waits=True)
REVOKE_KEYS = Operation(
    "revoke_keys", "POST", "/v1/keys/revoke", BulkRevocation, BulkReceipt, waits=True, is_bulk=True
)
