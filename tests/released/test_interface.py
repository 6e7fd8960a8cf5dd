"""The commands, flags, JSON keys and API of release 6de81a3. interface.json was recorded by running that release."""

import inspect
import json
from pathlib import Path

import pytest
from typer.main import get_command

from dflash_core import api
from dflash_core.pair.examples import SHAPES_DRAFTER, SHAPES_TARGET
from dflash_lens.app.cli import command_line
from tests.support.engine import running

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_text())
REMOVED_FLAGS = {"--rival", "--beside", "--estimate", "--eagle3"}  # CHANGELOG.md has their upgrade steps.


def key_paths(value, prefix=""):
    """Such as findings.severity, for a key of the objects in a list."""
    if isinstance(value, dict):
        return {path for key, inner in value.items() for path in {prefix + key} | key_paths(inner, f"{prefix}{key}.")}
    return {path for item in value for path in key_paths(item, prefix)} if isinstance(value, list) else set()


@pytest.mark.parametrize("name", RELEASED["flags"])
def test_a_command_keeps_its_flags(name):
    flags = {
        flag
        for each in get_command(command_line()).commands[name].params
        for flag in (*each.opts, *each.secondary_opts)
    }
    assert not set(RELEASED["flags"][name]) - flags - REMOVED_FLAGS
    assert not flags & REMOVED_FLAGS


@pytest.mark.parametrize("call", RELEASED["calls"], ids=lambda call: call["command"].split()[0])
def test_a_command_keeps_its_exit_status_and_json_keys(lens, call):
    outcome = lens(*call["command"].split())
    assert outcome.status == call["status"]
    assert not set(call["keys"]) - key_paths(outcome.json)


def test_bench_keeps_its_json_keys(lens):
    with running() as fast, running(speculates=False) as plain:
        outcome = lens("bench", "--engine", "vllm", "--url", fast.url, "--baseline-url", plain.url, "--json")
    assert not set(RELEASED["bench_keys"]) - key_paths(outcome.json)


def test_the_api_keeps_its_names_parameters_and_attributes():
    assert not set(RELEASED["api"]) - set(api.__all__)
    for name, released in RELEASED["parameters"].items():
        now = list(inspect.signature(getattr(api, name)).parameters.values())
        assert [[each.name, each.kind.name] for each in now[: len(released)]] == released
        assert all(each.default is not each.empty for each in now[len(released) :])
    pair = api.open_pair(SHAPES_DRAFTER, SHAPES_TARGET)
    for instance in (api.generate_config(pair), api.review_config(pair)[0]):
        assert not set(RELEASED["attributes"][type(instance).__name__]) - set(dir(instance))
