"""What importing loads, what is public, and what a wheel holds."""

import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile

import pytest

import llmprofiles
from tests.conftest import ROOT, free_port, http_json, running

HEAVY = {
    *("aiohttp", "gguf", "huggingface_hub", "jinja2", "jsonschema", "llama_cpp", "numpy"),
    *("pydantic_settings", "rich", "starlette", "uvicorn"),
}


def loaded_by(code):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    done = subprocess.run(
        [sys.executable, "-c", f"{report}\n{code}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split()), done.stdout


def test_importing_loads_no_engine_server_or_cli_library_and_is_silent():
    modules, printed = loaded_by("import llmprofiles, logging; assert not logging.root.handlers")
    assert (modules & (HEAVY | {"click"}), printed) == (set(), "")


def test_resolve_loads_nothing_heavy(folder):
    modules, printed = loaded_by(
        "from llmprofiles.cli import main; main(['resolve', '-p', 'code'])"
    )
    assert "chain" in printed
    assert not modules & HEAVY


def test_the_public_names_stay():
    assert set(llmprofiles.__all__) >= {
        *("ConfigError", "EngineError", "Error", "Notice", "Origin", "Problem", "Provenance"),
        *("Resolution", "Resolver", "RuntimeConfig", "SamplingConfig"),
    }


@pytest.fixture
def wheel_env(folder):
    """Variables under which `python -S` takes the package from a wheel, not from the checkout."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    return {"PYTHONPATH": f"{folder / 'site'}:{sysconfig.get_path('purelib')}"}


def test_a_wheel_carries_its_data_and_works_from_another_folder(folder, wheel_env):
    assert (folder / "site/llmprofiles/py.typed").exists()
    assert (folder / "site/llmprofiles/server/static/index.html").exists()

    def llmprof(*args):
        command = [sys.executable, "-S", "-m", "llmprofiles", *args]
        return subprocess.check_output(command, env=wheel_env)

    assert b" bundled/creative.yaml:3" in llmprof("resolve", "--profile", "creative")
    assert llmprof("schema") == (ROOT / "schemas/profile.schema.json").read_bytes()


@pytest.mark.slow
def test_hosts_outside_the_checkout_run_and_type_check(folder, wheel_env):
    sources = (ROOT / "examples/own_server.py", ROOT / "tests/library/flask_app.py")
    apps = [shutil.copy(source, folder) for source in sources]
    check = [sys.executable, "-m", "mypy", "--strict", *apps]
    done = subprocess.run(check, env=wheel_env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    for app in apps:
        url = f"http://127.0.0.1:{(port := free_port())}"
        flags = ("-p", port, "--limit", "watermark_strength.max=0.5", "--temp", 0.1)
        env = wheel_env | {"HOUSE_WATERMARK_STRENGTH": "0.2", "LLMPROF_TOP_K": "1"}
        with running([sys.executable, "-S", app, *flags], f"{url}/props", env=env):
            reply = http_json(f"{url}/v1/chat/completions", {})
            assert (reply["watermark_strength"], reply["from"]) == (0.2, "HOUSE_WATERMARK_STRENGTH")
            reply = http_json(f"{url}/v1/chat/completions", {"watermark_strength": 1})
            assert reply["watermark_strength"] == 0.5
            params = http_json(f"{url}/props")["default_generation_settings"]["params"]
            assert (params["temperature"], params["top_k"]) == (0.1, 40)


@pytest.mark.slow
def test_the_readmes_line_for_a_git_url_installs_the_extra(folder):
    line = re.search(r"pip install '(.+ @ git\+)URL'", (ROOT / "README.md").read_text())[1]
    for name in ("llmprofiles", "profiles", "schemas"):
        shutil.copytree(ROOT / name, folder / "repo" / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, "repo")
    git = "git init -q && git add . && git -c user.name=test -c user.email=test commit -qm all"
    subprocess.run(git, shell=True, cwd="repo", check=True)
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--dry-run",
        "--no-index",
        "--no-build-isolation",
    ]
    output = subprocess.check_output([*pip, f"{line}file://localhost{folder}/repo"], text=True)
    assert "Would install llmprofiles-" in output
    assert "already satisfied: prometheus-client" in output
