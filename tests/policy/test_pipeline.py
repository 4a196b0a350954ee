import cv2
import numpy as np
import pytest

from rollcast import Policy
from rollcast.policy.session import SessionConfig
from rollcast.policy.transforms import Resize
from tests.support import policies


@pytest.mark.parametrize("source", [(210, 160), (250, 160, 1), (224, 320), (168, 168), (50, 99)])
@pytest.mark.parametrize("size", [(84, 84), (42, 64)])
def test_images_that_are_resized_together_have_the_pixels_that_each_has_alone(source, size):
    images = np.random.default_rng(0).integers(256, size=(11, *source), dtype=np.uint8)
    expected = [cv2.resize(image, size[::-1], interpolation=cv2.INTER_AREA) for image in images]
    found = Resize(height=size[0], width=size[1])(images, None)
    np.testing.assert_array_equal(found.reshape(11, *size), expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_batch_in_chunks_and_threads_gives_what_each_agent_gets_alone(threads):
    policy = Policy(policies.PONG.read_bytes(), "pong", SessionConfig(pipeline_threads=threads))
    frames = np.random.default_rng(0).integers(256, size=(3, 45, 210, 160, 3), dtype=np.uint8)
    state = policy.example(45)[1]
    for batch in frames:
        together = policy.infer(policy.prepare({"observation": batch}), state)
        for row in range(45):
            alone = policy.infer(
                policy.prepare({"observation": batch[row, None]}), state[row, None]
            )
            seen = together.graph_inputs["observation"][row]
            np.testing.assert_array_equal(seen, alone.graph_inputs["observation"][0])
            np.testing.assert_array_equal(together.state[row], alone.state[0])
            assert together.actions[row] == alone.actions[0]
        state = together.state
