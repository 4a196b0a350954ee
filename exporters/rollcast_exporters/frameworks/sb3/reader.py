"""Putting a saved model and its run together as a `Source`."""

from rollcast_exporters.context import Context
from rollcast_exporters.frameworks.sb3.networks import network_for
from rollcast_exporters.frameworks.sb3.rebuild import rebuild_policy
from rollcast_exporters.frameworks.sb3.saved import SavedModel
from rollcast_exporters.source import Source
from rollcast_exporters.zoo.surroundings import zoo_surroundings


def read(context: Context) -> Source:
    saved = SavedModel(context.checkpoint)
    network = network_for(rebuild_policy(saved, context), saved)
    surroundings = zoo_surroundings(
        context, saved.observation_space, shows_normalizing=saved.shows_normalizing()
    )
    return Source(
        algorithm=network.algorithm,
        network=network,
        surroundings=surroundings,
        action_space=saved.action_space,
        choice=network.choice,
        # As the zoo plays: a greedy Atari agent can loop for ever.
        default_mode="sample" if surroundings.scene.recipe.atari else "greedy",
        state_size=network.state_size,
        takes_mask=network.takes_mask,
        predict=network.predict,
    )
