"""A Stable-Baselines3 callback that evaluates a model, with videos, while it trains."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import TensorBoardOutputFormat

from rollcast.errors import InvalidInputError
from rollcast.local.inputs import training_step
from rollcast.local.options import AnyPath
from rollcast.local.policies import export
from rollcast.local.result import LocalResult
from rollcast.local.run import evaluate, render
from rollcast.rendering.result import VideoResult

__all__ = ["RollcastCallback"]

_VIDEO = {"format": "gif", "width": 320}
_FOR_EXPORT = ("env", "env_kwargs", "env_wrappers", "allow_modules", "allow_folders")
_NOT_FOR_VIDEO = ("sweep", "gate", "csv", "summary_csv", "trace", "plot")
_LOGGED = ("mean", "std", "iqm", "mean_steps", "success_rate")


class RollcastCallback(BaseCallback):
    """Exports, evaluates and renders the model every `every` timesteps, and when training ends.

    The policy files and videos go into `folder`, and the numbers to the model's logger, under
    `rollcast/`. The video shows the first seed, and `video=None` makes none. `settings` are those
    of `rollcast.export`, and the other keywords those of `rollcast.evaluate`.
    """

    def __init__(
        self,
        folder: AnyPath,
        *,
        every: int = 10_000,
        episodes: int = 10,
        video: Mapping[str, Any] | None = _VIDEO,
        settings: Mapping[str, object] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if every < 1:
            raise InvalidInputError(f"every is a number of timesteps, so it cannot be {every}.")
        self._folder, self._every, self._episodes = Path(folder), every, episodes
        self._video, self._settings, self._options = video, settings, options
        self._last_step = 0
        self.results: dict[int, LocalResult] = {}
        """Each evaluation, by its timestep."""

    def _on_training_start(self) -> None:
        """Evaluate at once, so that a mistake in the keywords shows before hours of training."""
        for file in self._folder.glob("step_*.onnx"):
            if (training_step(file) or 0) > self.model.num_timesteps:
                raise InvalidInputError(
                    f"{file} is from another training run. Give each run a folder of its own."
                )
        self._folder.mkdir(parents=True, exist_ok=True)
        self._evaluate()

    def _on_step(self) -> bool:
        if self.num_timesteps // self._every > self._last_step // self._every:
            self._evaluate()
        return True

    def _on_training_end(self) -> None:
        self._evaluate()  # The last update comes after the last step.

    def _evaluate(self) -> None:
        step = self._last_step = self.model.num_timesteps
        file, options = self._folder / f"step_{step}.onnx", self._options
        exporting = {key: options[key] for key in _FOR_EXPORT if key in options}
        policy = export(self.model, file, settings=self._settings, trial=False, **exporting)
        self.results[step] = result = evaluate(policy, episodes=self._episodes, **options)
        numbers = {key: getattr(result.summary, key) for key in _LOGGED}
        numbers |= {f"info/{key}": number for key, number in result.summary.info.items()}
        for key, number in numbers.items():
            if number is not None:
                self.logger.record(f"rollcast/{key}", number)
        if self._video is not None:
            output = file.with_suffix(f".{self._video.get('format', 'mp4')}")
            poster = None if output.suffix in (".gif", ".png") else output.with_suffix(".png")
            playing = {key: each for key, each in options.items() if key not in _NOT_FOR_VIDEO}
            rendered = render(policy, output, poster=poster, video=self._video, **playing)
            self._log_video(rendered.videos[0], step)
        self.logger.dump(step)

    def _log_video(self, video: VideoResult, step: int) -> None:
        """TensorBoard plays GIFs. The logger's own `Video` would need MoviePy 1 to make one."""
        for output in self.logger.output_formats:
            if isinstance(output, TensorBoardOutputFormat):
                from tensorboard.compat.proto.summary_pb2 import Summary

                data = Path(video.poster or video.url).read_bytes()
                image = Summary.Image(
                    width=video.width, height=video.height, encoded_image_string=data
                )
                summary = Summary(value=[Summary.Value(tag="rollcast/video", image=image)])
                output.writer._get_file_writer().add_summary(summary, step)
