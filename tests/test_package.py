"""What importing loads, what is public, and what a wheel holds."""

import subprocess
import sys
import sysconfig
import zipfile

import llmprofiles
from tests.conftest import ROOT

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


def test_a_wheel_carries_its_data_and_works_from_another_folder(folder):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder)]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall("site")
    assert (folder / "site/llmprofiles/py.typed").exists()
    assert (folder / "site/llmprofiles/server/static/index.html").exists()

    def llmprof(*args):
        # -S skips the link to the checkout, so only the wheel can supply the package.
        env = {"PYTHONPATH": f"site:{sysconfig.get_path('purelib')}"}
        return subprocess.check_output([sys.executable, "-S", "-m", "llmprofiles", *args], env=env)

    assert b" bundled/creative.yaml:3" in llmprof("resolve", "--profile", "creative")
    assert llmprof("schema") == (ROOT / "schemas/profile.schema.json").read_bytes()
