"""The routes under /policies."""

from asyncio import Lock
from datetime import datetime
from operator import not_

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from rollcast.api.http.request_body import documented_body, documented_json, read_json, spooled
from rollcast.policy.manifest import Manifest
from rollcast.policy.validate import validate_in_subprocess
from rollcast.serving.cache import PolicyCache
from rollcast.settings import AllowList, Limits
from rollcast.store.policies import PolicyRef, PolicyStore, check_name
from rollcast.utils.model import FrozenModel


class VersionEntry(FrozenModel):
    """One stored version of a policy."""

    version: str
    uploaded_at: datetime
    size: int


class PolicyEntry(FrozenModel):
    """A name, and the version that it means now."""

    name: str
    version: str


class ListedPolicy(PolicyEntry):
    """If its `latest` cannot be read, `version` is empty and `error` says why."""

    error: str | None = Field(None, exclude_if=not_)


class _WithAliases(FrozenModel):
    aliases: dict[str, str]
    unreadable: dict[str, str] = Field(
        default_factory=dict,
        exclude_if=not_,
        description="The aliases and versions that cannot be read, each with the reason.",
    )


class PolicyDetail(_WithAliases, PolicyEntry, VersionEntry):
    """A version with its manifest, and the aliases of its name."""

    manifest: Manifest


class PolicyList(FrozenModel):
    """Every policy on the server."""

    policies: list[ListedPolicy]


class VersionList(_WithAliases):
    """A name's versions, newest first, and its aliases."""

    versions: list[VersionEntry]


class AliasTarget(FrozenModel):
    """The version that an alias is to mean."""

    version: str


def policy_routes(
    store: PolicyStore, cache: PolicyCache | None, allow_list: AllowList, limits: Limits
) -> APIRouter:
    """The routes that upload, list and remove policies, and move their aliases.

    `cache` is this process's own, if it also acts. Other processes find changes by polling.
    """
    router = APIRouter(prefix="/policies", tags=["policies"])
    validating = Lock()

    async def refresh_cache() -> None:
        if cache:
            await cache.refresh()

    @router.get("")
    def list_policies() -> PolicyList:
        found, unreadable = store.latest()
        entries = [
            ListedPolicy(name=name, version=found.get(name, ""), error=unreadable.get(name))
            for name in sorted(found | unreadable)
        ]
        return PolicyList(policies=entries)

    @router.get("/{name}")
    def describe_policy(name: str) -> PolicyDetail:
        """`name` may carry `@version` or `@alias`."""
        ref = PolicyRef.parse(name)
        record = store.describe(ref.name, store.resolve(ref))
        fields = {key: value for key, value in record if key != "format_version"}
        aliases, unreadable = store.aliases(ref.name)
        return PolicyDetail(name=ref.name, aliases=aliases, unreadable=unreadable, **fields)

    @router.put(
        "/{name}",
        status_code=201,
        responses={200: {"model": PolicyDetail, "description": "This version was there already"}},
        openapi_extra=documented_body(
            "application/octet-stream", {"type": "string", "format": "binary"}
        ),
    )
    async def upload_policy(name: str, request: Request, response: Response) -> PolicyDetail:
        """The body is a policy file. It goes live under `latest` once it has loaded and run."""
        check_name(name)
        async with spooled(request, limits, "max_policy_bytes") as file:
            async with validating:
                manifest = await run_in_threadpool(validate_in_subprocess, file, allow_list)
            version, is_new = await run_in_threadpool(store.add, name, file, manifest)
        await refresh_cache()
        if cache and manifest.kind == "policy":
            await cache.get(name)
        response.status_code = 201 if is_new else 200
        return await run_in_threadpool(describe_policy, f"{name}@{version}")

    @router.delete("/{name}", status_code=204)
    async def remove_policy(name: str) -> None:
        await run_in_threadpool(store.remove, name)
        await refresh_cache()

    @router.get("/{name}/versions")
    def list_versions(name: str) -> VersionList:
        """Newest first."""
        (records, bad_versions), (aliases, bad_aliases) = store.versions(name), store.aliases(name)
        versions = [
            VersionEntry(version=record.version, uploaded_at=record.uploaded_at, size=record.size)
            for record in sorted(records.values(), key=lambda each: each.uploaded_at, reverse=True)
        ]
        return VersionList(
            versions=versions, aliases=aliases, unreadable=bad_versions | bad_aliases
        )

    @router.put("/{name}/aliases/{alias}", openapi_extra=documented_json(AliasTarget))
    async def point_alias(name: str, alias: str, request: Request) -> PolicyDetail:
        """Pointing `latest` at an earlier version rolls back."""
        target = await read_json(request, AliasTarget, limits)
        ref = PolicyRef(check_name(name), check_name(target.version, "version"))
        version = await run_in_threadpool(store.resolve, ref)
        await run_in_threadpool(store.set_alias, name, alias, version)
        await refresh_cache()
        return await run_in_threadpool(describe_policy, f"{name}@{version}")

    @router.delete("/{name}/aliases/{alias}", status_code=204)
    async def remove_alias(name: str, alias: str) -> None:
        """Its version stays."""
        await run_in_threadpool(store.remove_alias, name, alias)
        await refresh_cache()

    return router
