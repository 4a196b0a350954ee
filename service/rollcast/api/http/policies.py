"""The routes under /policies."""

from asyncio import Lock
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from rollcast.api.auth import Access
from rollcast.api.http.policy_bodies import (
    AliasTarget,
    History,
    HistoryEntry,
    ListedPolicy,
    Move,
    PolicyDetail,
    PolicyList,
    VersionEntry,
    VersionList,
)
from rollcast.api.http.request_body import documented_body, documented_json, read_json, spooled
from rollcast.policy.validate import validate_in_subprocess
from rollcast.serving.cache import PolicyCache
from rollcast.serving.reporter import StatsReporter
from rollcast.settings import Settings
from rollcast.store.aliases import Action, Cause
from rollcast.store.policies import LATEST, PolicyRef, PolicyStore, check_alias, check_name
from rollcast.store.rollouts import Moved, Rollout
from rollcast.store.stats import MAX_MINUTES, LiveStats, StatsStore

IfMatch = Annotated[str | None, Header(description="The ETag that the alias must still have.")]


def policy_routes(
    store: PolicyStore,
    stats: StatsStore,
    cache: PolicyCache | None,
    reporter: StatsReporter | None,
    access: Access,
    settings: Settings,
) -> APIRouter:
    """The routes that upload, list and remove policies, and move their aliases.

    `cache` and `reporter` are this process's own, if it also acts. Others find changes by polling.
    """
    router = APIRouter(prefix="/policies", tags=["policies"])
    validating, allow_list, limits = Lock(), settings.allow_list, settings.limits

    async def refresh_cache() -> None:
        if cache:
            await cache.refresh()

    def cause_of(request: Request, action: Action, body: Move | None = None) -> Cause:
        right, body = (
            access.right_to_manage(request.headers.get("authorization")),
            body or Move(),
        )
        return Cause(action=action, right=right, forced=body.force, note=body.note)

    def aliases_of(name: str) -> dict[str, Any]:
        found, unreadable = store.aliases.of_policy(name)
        return {
            "aliases": {label: alias.version for label, alias in found.items()},
            "splits": {label: alias.weights for label, alias in found.items() if alias.weights},
            "unreadable": unreadable,
        }

    def detail(name: str, moved: Moved, response: Response) -> PolicyDetail:
        record = store.describe(name, moved.target.version)
        fields = {key: value for key, value in record if key != "format_version"}
        # The ETag follows one alias, and not all of the body, so it is of no use to a cache.
        response.headers.update({"ETag": f'"{moved.target.etag}"', "Cache-Control": "no-store"})
        fields |= aliases_of(name) | {"etag": moved.target.etag, "warnings": moved.warnings}
        return PolicyDetail(name=name, **fields)

    async def report(name: str, moved: Moved, response: Response) -> PolicyDetail:
        await refresh_cache()
        return await run_in_threadpool(detail, name, moved, response)

    @router.get("")
    def list_policies() -> PolicyList:
        found, unreadable = store.latest()
        entries = [
            ListedPolicy(name=name, version=found.get(name, ""), error=unreadable.get(name))
            for name in sorted(found | unreadable)
        ]
        return PolicyList(policies=entries)

    @router.get("/{name}")
    def describe_policy(name: str, response: Response) -> PolicyDetail:
        """Describe a version. `name` may carry `@version` or `@alias`."""
        ref = PolicyRef.parse(name)
        return detail(ref.name, Moved(store.target(ref), []), response)

    @router.put(
        "/{name}",
        status_code=201,
        responses={200: {"model": PolicyDetail, "description": "This version was there already"}},
        openapi_extra=documented_body(
            "application/octet-stream", {"type": "string", "format": "binary"}
        ),
    )
    async def upload_policy(
        name: str,
        request: Request,
        response: Response,
        alias: str = LATEST,
        check_spaces: Annotated[bool, Query(description="Refuse to move to other spaces.")] = False,
        if_match: IfMatch = None,
    ) -> PolicyDetail:
        """The body is a policy file. Once it has loaded and run, `alias` moves to it."""
        rollout = Rollout(store, name, alias, cause_of(request, "upload"), if_match, check_spaces)
        async with spooled(request, limits, "max_policy_bytes") as file:
            async with validating:
                manifest = await run_in_threadpool(validate_in_subprocess, file, allow_list)
            version, is_new = await run_in_threadpool(store.add_version, name, file, manifest)
        moved = await run_in_threadpool(rollout.point_at_upload, version)
        described = await report(name, moved, response)
        if cache and manifest.kind == "policy" and alias == LATEST:
            await cache.get(name)
        response.status_code = 201 if is_new else 200
        return described

    @router.delete("/{name}", status_code=204)
    async def remove_policy(name: str) -> None:
        await run_in_threadpool(store.remove, name)
        await refresh_cache()

    @router.get("/{name}/versions")
    def list_versions(name: str) -> VersionList:
        """Newest first."""
        (records, bad_versions), aliases = store.versions(name), aliases_of(name)
        versions = [
            VersionEntry(version=record.version, uploaded_at=record.uploaded_at, size=record.size)
            for record in sorted(records.values(), key=lambda each: each.uploaded_at, reverse=True)
        ]
        aliases["unreadable"] |= bad_versions
        return VersionList(versions=versions, **aliases)

    @router.get("/{name}/aliases/{alias}")
    def describe_alias(name: str, alias: str, response: Response) -> PolicyDetail:
        """Describe the version that an alias means. Its ETag is what If-Match takes."""
        return describe_policy(f"{check_name(name)}@{check_alias(alias)}", response)

    @router.put("/{name}/aliases/{alias}", openapi_extra=documented_json(AliasTarget))
    async def point_alias(
        name: str, alias: str, request: Request, response: Response, if_match: IfMatch = None
    ) -> PolicyDetail:
        """Point an alias at one version, or split its agents between several."""
        body = await read_json(request, AliasTarget, limits)
        cause = cause_of(request, "split" if body.weights else "move", body)
        checks = bool(body.weights) if body.check_spaces is None else body.check_spaces
        rollout = Rollout(store, name, alias, cause, if_match, checks)
        if body.weights:
            what = "weights: Versions in one split"
            limits.enforce("max_loaded_policies", len(body.weights), what, field="weights")
            moved = await run_in_threadpool(rollout.split, body.weights)
        else:
            moved = await run_in_threadpool(rollout.point, str(body.version))
        return await report(name, moved, response)

    @router.post("/{name}/aliases/{alias}/rollback", openapi_extra=documented_json(Move))
    async def roll_back_alias(
        name: str, alias: str, request: Request, response: Response, if_match: IfMatch = None
    ) -> PolicyDetail:
        """End a split, or else go back to the version before."""
        body = await read_json(request, Move, limits)
        rollout = Rollout(store, name, alias, cause_of(request, "rollback", body), if_match)
        move = rollout.roll_back if body.version is None else partial(rollout.point, body.version)
        return await report(name, await run_in_threadpool(move), response)

    @router.delete("/{name}/aliases/{alias}", status_code=204)
    async def remove_alias(
        name: str, alias: str, request: Request, if_match: IfMatch = None
    ) -> None:
        """Remove an alias. Its version stays."""
        rollout = Rollout(store, name, alias, cause_of(request, "remove"), if_match)
        await run_in_threadpool(rollout.remove)
        await refresh_cache()

    @router.get("/{name}/history")
    def list_changes(name: str, limit: Annotated[int, Query(ge=1, le=1000)] = 50) -> History:
        """How the name's aliases have moved, newest first."""
        store.check_exists(name)
        changes, unreadable = store.aliases.history(name, limit)
        entries = [
            HistoryEntry.model_validate(each.model_dump(), extra="ignore")
            for each in changes.values()
        ]
        return History(history=entries, unreadable=unreadable)

    @router.get("/{name}/stats")
    async def live_stats(
        name: str, minutes: Annotated[int, Query(ge=1, le=MAX_MINUTES)] = 10
    ) -> LiveStats:
        """Each version's live traffic in this minute and the `minutes` before, on all servers."""
        await run_in_threadpool(store.check_exists, name)
        if reporter:
            await reporter.flush()
        return await run_in_threadpool(stats.summary, name, minutes)

    return router
