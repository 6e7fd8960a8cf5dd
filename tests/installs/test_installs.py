"""Each way of installing, in a clean environment outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from playwright.sync_api import expect

from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_lens.app.navigation import ICONS
from scripts.browser import go_to, visit
from scripts.dashboard import Dashboard
from tests.conftest import ROOT

pytestmark = pytest.mark.installs

TOOLS = Path(sys.executable).parent
DOCKERFILE = ROOT / "Dockerfile"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def torch_wheel(tmp_path_factory):
    """The build that pip is set up to take on this machine, for uv to take too."""
    folder = tmp_path_factory.mktemp("wheels")
    pin = re.search(r"^torch==\S+", (ROOT / "requirements.txt").read_text(), re.MULTILINE)[0]
    run(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", folder, pin)
    return folder


@pytest.fixture(autouse=True)
def outside(tmp_path, monkeypatch, torch_wheel):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_FIND_LINKS", str(torch_wheel))
    monkeypatch.setenv("UV_SYSTEM_CERTS", "1")
    yield
    shutil.rmtree(tmp_path)


@pytest.fixture
def clone(tmp_path):
    run("git", "clone", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def every_page_is_served(tab, dashboard, **query):
    visit(tab, dashboard.link(drafter=DEMO_DRAFTER, target=DEMO_TARGET, **query))
    for page in ICONS:
        go_to(tab, page)
        expect(tab.locator('[data-testid="stException"], [data-testid="stAlertContentError"]')).to_have_count(0)
        if page == "Tensors":
            tab.locator(".treemaplayer").wait_for()


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_the_demo_and_serves_every_page(tab, tmp_path, clone, source):
    if source == "wheel":
        run(TOOLS / "uv", "build", "--out-dir", "dist", clone)
    package = next(tmp_path.glob("dist/*.whl")) if source == "wheel" else f"git+{clone.as_uri()}"
    run(TOOLS / "uv", "venv", "--python", sys.executable, "venv")
    run(TOOLS / "uv", "pip", "install", "--python", "venv", "--constraint", ROOT / "requirements.txt", package)
    shutil.rmtree(clone)
    lens = str(tmp_path / "venv" / "bin" / "dflash-lens")
    assert not [*tmp_path.glob("venv/lib/*/site-packages/app"), *tmp_path.glob("venv/lib/*/site-packages/pages")]

    options = ["--limit", 1, "--max-new-tokens", 32, "--dtype", "float32", "--json"]
    figures = json.loads(run(lens, "bench", DEMO_DRAFTER, "--target", DEMO_TARGET, *options))
    assert figures["identical_outputs"] and figures["acceptance_length"] > 2
    with Dashboard(command=[lens]) as dashboard:
        every_page_is_served(tab, dashboard)


def stage(name):
    """Its instructions, each as a word and the rest."""
    text = DOCKERFILE.read_text().replace("\\\n", " ").partition(f" AS {name}\n")[2].partition("\nFROM ")[0]
    return [tuple(line.split(" ", 1)) for line in text.splitlines() if line and not line.startswith("#")]


def test_the_dockerfile_is_clean_and_both_images_start_alike():
    run(TOOLS / "hadolint", DOCKERFILE)
    cpu, gpu = ([step for step in stage(name) if step[0] not in ("ARG", "RUN")] for name in ("cpu", "gpu"))
    assert cpu == gpu
    assert dict(cpu)["USER"] not in ("0", "root")


@pytest.mark.parametrize("name", ["cpu", "gpu"])
def test_an_images_steps_and_start_command(tab, tmp_path, clone, name, demo_target):
    """On this machine's Python in place of the base image's, under a temporary folder, and without the ARG lines."""
    context = tmp_path / "context"
    context.mkdir()
    for kept in re.findall(r"^!(.+)", (clone / ".dockerignore").read_text(), re.MULTILINE):
        shutil.move(clone / kept, context)
    (base := tmp_path / "base").mkdir()  # vLLM's image has uv.
    (base / "uv").symlink_to(TOOLS / "uv")
    path = os.pathsep.join([str(base), str(Path(sys.base_prefix, "bin")), os.defpath])
    steps = [(word, re.sub(r"/(opt|data)\b", rf"{tmp_path}/\1", rest)) for word, rest in stage(name)]
    last = dict(steps)
    (workdir := Path(last["WORKDIR"])).mkdir(parents=True)
    for word, rest in steps:
        if word == "COPY":
            run("cp", "-r", context / rest.split()[0], workdir / rest.split()[1])
        elif word == "RUN" and not rest.startswith("useradd"):
            run("sh", "-c", rest, cwd=workdir, env=os.environ | {"PATH": path})

    settings = dict(pair.split("=") for pair in last["ENV"].split()) | {"HF_HUB_CACHE": str(demo_target.parents[2])}
    with Dashboard(command=json.loads(last["ENTRYPOINT"]) + json.loads(last["CMD"]), **settings) as dashboard:
        health = json.loads(last["HEALTHCHECK"].removeprefix("CMD").replace(last["EXPOSE"], str(dashboard.port)))
        run(*health)
        assert httpx2.get(dashboard.url, trust_env=False).status_code == 401
        every_page_is_served(tab, dashboard, token=dashboard.token)
    assert subprocess.run(health, capture_output=True).returncode == 1
    assert Path(last["VOLUME"], "lens", "store.sqlite3").exists()
