"""A job that replays a recording of live play through a policy, with no simulator."""

from collections.abc import Mapping

import numpy as np

from rollcast.errors import InvalidInputError
from rollcast.policy.distributions import GraphSampled
from rollcast.policy.manifest import Manifest
from rollcast.policy.policy import Policy
from rollcast.policy.spaces import Box
from rollcast.policy.state import decisions_in
from rollcast.rendering.context import ProgressReporter, RunContext
from rollcast.rendering.record import finish_video, label_warnings, nothing_to_show
from rollcast.rendering.result import EpisodeResult, GateResult, Replay, Result, VideoResult
from rollcast.rendering.spec import JobSpec
from rollcast.rendering.validation import check_kind, check_video
from rollcast.rollout.episode import Columns, Episode
from rollcast.rollout.recording import Recording, RecordingInfo
from rollcast.rollout.sources import decision_columns
from rollcast.video.clip import choose_clip
from rollcast.video.live_play import RecordedRenderer, RecordedView
from rollcast.video.options import VideoSpec
from rollcast.video.recorder import VideoRecorder
from rollcast_client.types import Array

_DEFAULT_OVERLAYS = ("actions", "value")
_ROUNDING = 1e-4


def check_replay(spec: JobSpec, info: RecordingInfo, manifests: Mapping[str, Manifest]) -> None:
    """Refuse a replay that could not be trusted. `manifests` may lack the recorded version."""
    if (manifest := manifests.get(spec.policy)) is None:
        raise InvalidInputError("policy: random cannot replay a recording.", field="policy")
    check_kind(spec.policy, manifest, "policy", "policy")
    if recorded := manifests.get(info.reference):
        if (ours := str(manifest.action_space)) != (theirs := str(recorded.action_space)):
            raise InvalidInputError(
                f"policy: The actions of {spec.policy} are {ours}, and the recording's {theirs}.",
                field="policy",
            )
        if info.preprocessed and manifest.pipeline != recorded.pipeline:
            raise InvalidInputError(
                f"policy: The game sent preprocessed observations, and {spec.policy} preprocesses "
                f"them differently from {info.reference}.",
                field="policy",
            )
    if spec.video:
        check_video(spec.video, reward_model=False, policy=True)
        lacking = (
            dict.fromkeys(("observation", "saliency"), "raw observations")
            if info.preprocessed
            else {}
        )
        if info.episode_return is None:
            lacking |= dict.fromkeys(("score", "reward"), "rewards")
        for name in lacking.keys() & spec.video.overlays:
            raise InvalidInputError(
                f"The overlay {name} needs {lacking[name]}, which the game did not send.",
                field="video.overlays",
            )


def replay_recording(
    spec: JobSpec, recording: Recording, loaded: Mapping[str, Policy], context: RunContext
) -> Result:
    """Compare `spec.policy` with a recording. `loaded` may also have the recorded version."""
    info, policy = recording.info, loaded[spec.policy]
    check_replay(spec, info, {name: each.manifest for name, each in loaded.items()})
    recording = recording.first(spec.max_steps or info.steps)
    context.limits.enforce("max_episode_steps", recording.info.steps, "The recording's steps")
    original = policy if policy.version == info.version else loaded.get(info.reference)
    progress = ProgressReporter(context, "playing", 1)
    replayed = _decide(policy, recording, progress)
    warnings, expected, found = [], recording.columns["actions"], replayed["actions"]
    is_sampled = recording.columns["sampled"].any()
    if is_sampled and "greedy_actions" in recording.columns:
        expected, found = recording.columns["greedy_actions"], replayed["greedy_actions"]
        warnings.append(
            "The recorded policy draws samples that no seed controls, so the agreement is that of "
            "the greedy actions."
        )
    elif is_sampled and isinstance(policy.manifest.choice, GraphSampled):
        warnings.append(f"{spec.policy} draws samples that no seed controls, so some will differ.")
    if original is None:
        warnings.append(
            f"The file of {info.reference} is not here, so its spaces were not compared with the "
            "policy's, and a video shows only its actions."
        )
    agrees, largest = _compare(expected, found, policy.manifest, spec.tolerance)
    videos = []
    if spec.video:
        own = {}
        if original:
            own = replayed if original is policy else _decide(original, recording, progress)
        sides = {
            f"Recorded {info.version[:8]}": (_episode(recording, expected, own), original),
            f"Replayed {policy.version[:8]}": (_episode(recording, found, replayed), policy),
        }
        videos.append(_record(recording, sides, agrees, policy.manifest, spec.video, context))
        warnings += label_warnings(spec.video)
    agreement = float(agrees.mean())
    replay = Replay(
        recording=info.id,
        recorded=info.reference,
        steps=len(agrees),
        differing_steps=int((~agrees).sum()),
        first_difference=None if agrees.all() else int(agrees.argmin()),
        largest_difference=largest,
    )
    minimum = spec.gate.min_agreement if spec.gate else None
    played = _episode(recording, recording.columns["actions"], {})
    return Result.of(
        [[EpisodeResult.of(info.reference, played)]],
        agreement=agreement,
        replay=replay,
        videos=videos,
        warnings=warnings,
        gate=None if minimum is None else GateResult.on_agreement(agreement, minimum),
    )


def _decide(policy: Policy, recording: Recording, progress: ProgressReporter) -> Columns:
    """Act on each observation, with the memory and the random numbers that the agent had."""
    info, observations, columns = recording.info, recording.observations, recording.columns
    state = policy.state_layout.start(*np.array([[info.agent_id], [info.seed]], np.uint64))
    decisions_in(state)[:] = info.first_decision
    masks, decisions = columns.get("masks"), []
    if masks is not None and masks.all() and not policy.manifest.takes_mask:
        masks = None
    for step, is_sampled in enumerate(columns["sampled"].tolist()):
        row = slice(step, step + 1)
        try:
            inputs = policy.prepare(
                {key: column[row] for key, column in observations.items()},
                mode="sample" if is_sampled else "greedy",
                mask=None if masks is None else masks[row],
                preprocessed=info.preprocessed,
            )
            output = policy.advance(inputs, state)
        except InvalidInputError as error:
            raise InvalidInputError(
                f"Version {policy.version} cannot act on step {step} of the recording. {error}"
            ) from None
        greedy = {"greedy_actions": output.graph_outputs["action"]}
        decisions.append(decision_columns(policy, output) | greedy)
        progress.add_steps(1)
    return {name: np.concatenate([each[name] for each in decisions]) for name in decisions[0]}


def _compare(
    expected: Array, found: Array, manifest: Manifest, tolerance: float | None
) -> tuple[Array, float | None]:
    """Whether each step agrees, and for continuous actions the largest difference."""
    if expected.shape != found.shape:
        raise InvalidInputError(
            f"The policy's actions have shape {list(found.shape[1:])}, and the recording's "
            f"{list(expected.shape[1:])}."
        )
    expected, found = (each.reshape(len(each), -1) for each in (expected, found))
    if not isinstance(manifest.action_space, Box):
        if tolerance is not None:
            raise InvalidInputError("tolerance: These actions are discrete.", field="tolerance")
        return (expected == found).all(1), None
    # A network's rounding changes with the size of its batch.
    is_close = np.isclose(found, expected, _ROUNDING, _ROUNDING + (tolerance or 0), equal_nan=True)
    differences = np.nan_to_num(np.abs(found - expected.astype(float)))
    return np.asarray(is_close.all(1)), float(differences.max())


def _episode(recording: Recording, actions: Array, decisions: Columns) -> Episode:
    return Episode(
        seed=recording.info.seed,
        ended_by="terminated" if recording.info.ended_by in ("reset", "leave") else "truncated",
        final_obs_checksum=0,
        actions=actions,
        rewards=np.nan_to_num(recording.columns["rewards"]),
        values=decisions.get("values"),
        probabilities=decisions.get("probabilities"),
        q_values=decisions.get("q_values"),
    )


def _record(
    recording: Recording,
    sides: Mapping[str, tuple[Episode, Policy | None]],
    agrees: Array,
    manifest: Manifest,
    video: VideoSpec,
    context: RunContext,
) -> VideoResult:
    video = video.model_copy(update={"overlays": video.overlays or _DEFAULT_OVERLAYS})
    view = RecordedView(recording, agrees, manifest, video)
    renderers = {
        label: RecordedRenderer(
            view, episode, policy.manifest if policy else manifest, policy, video
        )
        for label, (episode, policy) in sides.items()
    }
    seed, outlines = recording.info.seed, [each.outline for each in renderers.values()]
    clip = choose_clip(video, outlines) if video.is_clip else None
    if video.is_clip and not clip:
        raise nothing_to_show(video, "the recording", outlines[0].last_step)
    path = context.folder / f"video-0.{video.format}"
    with VideoRecorder(path, video, context.limits, context.on_frame) as recorder:
        on_steps = ProgressReporter(context, "filming", 1).add_steps
        recorder.add(renderers, on_steps, clip, shares_game=True)
        return finish_video(recorder, path, [seed], {seed: clip} if clip else {})
