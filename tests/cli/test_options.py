"""Flags and variables made from models."""

from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from rollcast.cli.options import ModelCommand
from rollcast.errors import InvalidInputError, RollcastError
from rollcast.rendering.spec import EvalSpec, Until
from rollcast.settings import AllowList, Settings


@click.command(cls=ModelCommand)
@click.argument("names", nargs=-1)
def play(names, episodes: EvalSpec, allow_list: AllowList):
    return {"names": names, "episodes": episodes, "allow_list": allow_list}


@click.command(cls=ModelCommand)
def serve(settings: Settings):
    return settings


def parse(command, line="", **variables):
    options = {"env": variables, "catch_exceptions": False, "standalone_mode": False}
    return CliRunner().invoke(command, line, **options).return_value


def test_a_model_is_given_only_what_the_user_set():
    episodes = parse(play, "--keep BEST", ROLLCAST_SEED="3", ROLLCAST_EPISODES="")["episodes"]
    assert episodes.model_dump(exclude_unset=True) == {"keep": "best", "seed": 3}


def test_options_go_anywhere_among_the_arguments_and_take_negative_numbers():
    parsed = parse(play, "--seed=2 a --until-min-return -200 b --until-max-episodes 5")
    assert parsed["names"] == ("a", "b")
    assert parsed["episodes"] == EvalSpec(seed=2, until=Until(min_return=-200, max_episodes=5))


def test_a_lists_variable_is_split_as_a_shell_would_and_flags_replace_it():
    variable = {"ROLLCAST_ALLOW_FOLDER": "'my games' roms"}
    assert parse(play, **variable)["allow_list"].allow_folder == (Path("my games"), Path("roms"))
    replaced = parse(play, "--allow-folder 'a b' --allow-folder c", **variable)
    assert replaced["allow_list"].allow_folder == (Path("a b"), Path("c"))


@pytest.mark.parametrize(
    ("words", "value"), [("1 true True yes on t Y", True), ("0 false FALSE no off f n", False)]
)
def test_a_switchs_variable_takes_the_usual_words(words, value):
    for word in words.split():
        assert parse(play, ROLLCAST_ALLOW_LOOPS=word)["allow_list"].allow_loops is value


def test_a_bad_switch_names_its_variable():
    with pytest.raises(click.BadParameter) as refusal:
        parse(play, ROLLCAST_ALLOW_LOOPS="perhaps")
    assert "'--allow-loops' (env var: 'ROLLCAST_ALLOW_LOOPS')" in refusal.value.format_message()


def test_groups_of_settings_have_plain_flags():
    settings = parse(serve, "--http-port 1 --act-token a,b", ROLLCAST_MAX_AGENTS="7")
    assert settings.server.http_port == 1
    assert (settings.security.act_token, settings.limits.max_agents) == (("a", "b"), 7)


@pytest.mark.parametrize(
    ("command", "line", "message"),
    [
        (play, "--max-steps 0", "--max-steps: Input should be greater"),
        (play, "--until-max-episodes 5", "--until-min-return: Field required"),
        (play, "--until-min-return 5 --episodes 2", "--episodes: cannot be set together"),
        (serve, "--grpc-port many", "--grpc-port: Input should be a valid integer"),
    ],
)
def test_an_invalid_value_is_refused_by_its_flag(command, line, message):
    with pytest.raises(RollcastError, match=f"^{message}"):
        parse(command, line)


@pytest.mark.parametrize("line", ["--seed", "--epis 2", "--allow-loops=1"])
def test_missing_values_and_abbreviations_are_mistakes_in_usage(line):
    with pytest.raises(click.UsageError):
        parse(play, line)


@pytest.mark.parametrize(
    ("field", "message"), [("policy", "policy: is unknown"), ("mode", "The game: mode: is unknown")]
)
def test_an_error_that_is_not_about_a_flag_keeps_its_message(field, message):
    @click.command(cls=ModelCommand)
    def fail(episodes: EvalSpec):
        raise InvalidInputError(message, field=field)

    with pytest.raises(RollcastError, match=f"^{message}$"):
        parse(fail)


def test_help_has_a_section_per_group_and_shows_defaults():
    text = CliRunner().invoke(serve, "--help").stdout
    section = text.partition("\nServer:\n")[2].partition("\n\n")[0]
    assert "--role all|act|api" in section
    assert "[50051]" in section
    assert "--allow-module TEXT" in text.partition("\nAllow list:\n")[2]
