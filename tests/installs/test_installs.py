"""Each way of installing, in a clean environment outside the checkout."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from contextlib import suppress
from pathlib import Path

import httpx2
import pytest

from scripts.browser import button, go_to, visit
from scripts.dashboard import Dashboard, eventually, free_port
from tests.conftest import ROOT
from tests.support.browsing import POINTS, enter, every_page_is_served

pytestmark = [pytest.mark.installs, pytest.mark.usefixtures("cold_workers")]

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


def installed_files(site):
    return {path.relative_to(site): path.read_bytes() for path in site.glob("dflash_[cl]*[es]/**/*") if path.is_file()}


def test_a_wheel_runs_the_readmes_first_command_and_a_git_url_gives_the_same_files(shared_traces, tab, tmp_path, clone):
    run(TOOLS / "uv", "build", "--out-dir", "dist", clone)
    run(TOOLS / "uv", "venv", "--python", sys.executable, "venv")
    install = [TOOLS / "uv", "pip", "install", "--python", "venv"]
    run(*install, "--constraint", ROOT / "requirements.txt", next(tmp_path.glob("dist/*.whl")))
    run(*install, "--no-deps", "--target", "from-git", f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    site, programs = next(tmp_path.glob("venv/lib/*/site-packages")), tmp_path / "venv" / "bin"
    assert len(installed_files(site)) > 500 and installed_files(site) == installed_files(tmp_path / "from-git")
    assert not (site / "app").exists() and not (site / "pages").exists()

    first = re.search(r"^dflash-lens .*", (ROOT / "README.md").read_text(), re.MULTILINE)[0]
    printed = run("sh", "-c", first, env=os.environ | {"PATH": f"{programs}{os.pathsep}{os.defpath}"})
    assert printed.splitlines()[-2].startswith("Ready: ") and printed.splitlines()[-1].startswith("vllm serve")
    assert printed.splitlines()[-2] in (tmp_path / "report.html").read_text()
    with Dashboard(command=[str(programs / "dflash-lens")]) as dashboard:
        every_page_is_served(tab, dashboard)


def linked(source, copy):
    try:
        os.link(source, copy)
    except OSError:  # They are on different file systems.
        shutil.copy2(source, copy)


def test_make_run_opens_a_fresh_clone_signed_in_and_the_demo_streams_into_the_charts(tab, tmp_path, clone):
    """The Makefile has built this very environment from nothing, so the clone starts with links to its packages."""
    run(sys.executable, "-m", "venv", "--without-pip", clone / ".venv")
    (site,) = clone.glob(".venv/lib/*/site-packages")
    shutil.copytree(sysconfig.get_path("purelib"), site, copy_function=linked, dirs_exist_ok=True)
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\necho "$1" >{tmp_path}/opened\n')
    browser.chmod(0o700)
    command, log = ["make", "run", f"ARGS=--port={free_port()}"], (tmp_path / "log").open("w")
    environment = os.environ | {"BROWSER": str(browser)}
    with (
        log,
        subprocess.Popen(command, cwd=clone, env=environment, stdout=log, stderr=log, start_new_session=True) as make,
    ):
        try:
            eventually(lambda: (tmp_path / "opened").exists() or make.poll() is not None, patience_s=1200)
            assert make.poll() is None, (tmp_path / "log").read_text()
            visit(tab, (tmp_path / "opened").read_text().strip())
            button(tab, "Runnable demo").click()
            tab.get_by_text("small demonstration").wait_for()
            go_to(tab, "Benchmark")
            enter(tab, "How many prompts", "4")
            enter(tab, "New tokens, at most", "40")
            button(tab, "Start").click()
            first = tab.wait_for_function(POINTS).json_value()
            tab.wait_for_function(f"{POINTS} > {first}")
            tab.get_by_text("Its output is identical to plain decoding's").wait_for()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(make.pid, signal.SIGKILL)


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
        every_page_is_served(tab, dashboard)
    assert subprocess.run(health, capture_output=True).returncode == 1
    assert Path(last["VOLUME"], "lens", "store.sqlite3").exists()
