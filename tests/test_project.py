"""The README's commands, the public API, and installing outside the checkout."""

import ast
import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import collate
import lanekit
import versus
from support.programs import ROOT, need, need_python, run

DOCS = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NO_LANES = {ROOT / "examples/ray_evaluator.py"}
SCRIPTS = sorted({*ROOT.glob("lanes/*.py"), *ROOT.glob("examples/**/*.py")} - NO_LANES)
CLEAN = {"PYTHONPATH": ""}


@pytest.mark.parametrize("module", [lanekit, collate, versus])
def test_the_docs_name_the_whole_public_api(module):
    text = "".join(path.read_text() for path in DOCS)
    assert [name for name in module.__all__ if not re.search(rf"`{name}\b", text)] == []


def anchors_in(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", DOCS, ids=lambda page: page.name)
def test_links_in_the_docs_lead_somewhere(page):
    links = re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text())
    for name, anchor in links:
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors_in(target), f"{name}#{anchor}"


@pytest.mark.parametrize("path", SCRIPTS, ids=lambda path: path.name)
def test_a_lane_that_users_copy_imports_only_public_names(path):
    imported = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imported += [prefix + alias.name for alias in node.names]
    ours = {name for name in imported if name.startswith("lanekit")}
    assert "lanekit.Lane" in ours
    assert ours <= {f"lanekit.{name}" for name in lanekit.__all__}


def test_collating_loads_no_slow_library_that_it_does_not_use():
    rows = ROOT / "fixtures/original-torch-cpu.jsonl"
    done = run(sys.executable, "-X", "importtime", "-m", "versus", "collate", rows)
    loaded = set(re.findall(r"\| +(\w+)", done.err))
    assert done.status == 0 and "jsonschema_rs" in loaded
    assert loaded & {"jinja2", "jsonschema", "matplotlib", "numpy", "pydantic"} == set()
    assert not re.findall(r"lanekit\.(?:authoring|devices|model\.\w+_messages)\S*", done.err)


def test_a_lane_loads_only_its_own_device():
    script = "import sys, lanekit; lanekit.Lane('x', 'torch'); print(*sys.modules, file=sys.stderr)"
    done = run(sys.executable, "-c", script)
    assert set(re.findall(r"lanekit\.devices\.(\w+)\.device", done.err)) == {"torch"}


@pytest.fixture
def clone(tmp_path):
    git = need("git")
    names = run(git, "-C", ROOT, "ls-files", "-co", "--exclude-standard").out.splitlines()
    for name in filter(lambda name: (ROOT / name).exists(), names):
        (tmp_path / "clone" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, tmp_path / "clone" / name)
    for words in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=x", "-c", "user.email=x@example.com", "commit", "-m", "x"],
    ):
        assert run(git, "-C", "clone", *words).status == 0
    return tmp_path / "clone"


@pytest.mark.full
def test_the_readmes_commands_work_in_a_fresh_clone(clone, monkeypatch):
    monkeypatch.chdir(clone)
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    commands = [
        line for block in blocks for line in block.splitlines() if not line.startswith("make test")
    ]
    # `python` is then the one outside any environment, as it is for a newcomer.
    env = {**CLEAN, "PATH": f"{sys.base_prefix}/bin:/usr/bin:/bin", "MAKEFLAGS": ""}
    Path("bin").mkdir()
    os.symlink(f"{sys.base_prefix}/bin/python3", "bin/python")
    env["PATH"] += f":{clone / 'bin'}"
    outputs = [run("sh", "-c", command, env=env, timeout=1200) for command in commands]
    assert [ran.status for ran in outputs] == [0] * len(commands), [
        ran.err[-2000:] for ran in outputs
    ]
    assert commands[0].startswith("make versus")
    assert "winner" in outputs[0].out and "timeout" not in outputs[0].out


@pytest.mark.full
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_a_lane_and_collates_outside_the_checkout(clone, source):
    target = f"git+{clone.as_uri()}"
    if source == "wheel":
        assert run(sys.executable, "-m", "build", "--outdir", "dist", clone).status == 0
        (target,) = Path("dist").glob("*.whl")
    assert (
        run(
            need_python("3.10") if source == "wheel" else sys.executable, "-m", "venv", "env"
        ).status
        == 0
    )
    install = run("env/bin/pip", "install", "-q", target, env=CLEAN)
    assert install.status == 0, install.err
    shutil.rmtree(clone)
    script = "asmlane matmul_f32_64 --budget 0.01 > a.jsonl && versus collate a.jsonl -o r.html && versus run asm asm -w scan_f32_99 --rounds 1 --budget 0.01"
    ran = run(
        "sh", "-c", script, env={**CLEAN, "PATH": f"{Path('env/bin').resolve()}:/usr/bin:/bin"}
    )
    assert ran.status == 0, ran.err
    assert "asm #2" in ran.out
    missing = run("env/bin/torchlane", env=CLEAN)
    assert (missing.status, "pip install torch" in missing.err) == (3, True)
    assert not [
        name
        for name in ("schema", "kernels", "utils", "lanes")
        if list(Path("env").glob(f"lib/*/site-packages/{name}"))
    ]


@pytest.mark.full
def test_the_oldest_versions_that_the_project_allows_work(clone):
    declared = (clone / "pyproject.toml").read_text().partition("[project.optional")[0]
    oldest = [
        f"{name}=={version}" for name, version in re.findall(r'"([\w-]+)>=([\d.]+)', declared)
    ]
    assert len(oldest) == declared.count(">=") - 1  # all but Python's own
    assert run(need_python("3.10"), "-m", "venv", "env").status == 0
    for packages in ([*oldest, "pytest"], ["--no-build-isolation", clone]):
        install = run("env/bin/pip", "install", "-q", *packages, env=CLEAN)
        assert install.status == 0, install.err
    names = ["collate/read/test_schema.py", "collate/analysis/test_gate.py"]
    names += ["versus/commands/test_stored.py", "versus/runs/test_contenders.py"]
    names += ["versus/runs/test_foreign.py", "collate/render/test_chart.py"]
    ran = run("env/bin/pytest", "-q", *(clone / "tests" / name for name in names), env=CLEAN)
    assert ran.status == 0, ran.out[-5000:]
