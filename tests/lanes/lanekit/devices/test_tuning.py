"""Contenders share no tuning unless they are the same build."""

import os
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import tinygrad

from lanekit.devices.torch.settings import keep_tuning_apart
from support.programs import ROOT, lane, write_lane

# Says whether a result was in tinygrad's cache, and leaves one there as a search does.
SEARCHES = """
    @lane.setup("reduce")
    def reduce(job):
        from tinygrad.codegen.opt import search
        found = search.diskcache_get("beam_search", "a kernel")
        search.diskcache_put("beam_search", "a kernel", "found")
        raise Unsupported(found or "searched")
"""


@pytest.mark.full
def test_a_search_serves_only_the_build_that_made_it_and_goes_to_the_users_cache():
    script = write_lane(SEARCHES, head='lane = Lane("x", "tinygrad")')
    shutil.copytree(tinygrad.__path__[0], "checkout/tinygrad")
    checkout = {"PYTHONPATH": f"{Path('checkout').resolve()}:{ROOT}/lanes"}

    def result(**env):
        env = {"CACHEDB": str(Path("own.db").resolve()), **env}
        ran = lane(script, "--device", "cpu", "reduce_f32_9", env=env)
        assert ran.status == 0, ran.err
        return ran.rows[1]["note"]

    assert [result(), result(), result(BEAM_UPCAST_MAX="4")] == ["searched", "found", "searched"]
    assert [result(**checkout), result(**checkout)] == ["searched", "found"]
    with open("checkout/tinygrad/codegen/opt/search.py", "a") as file:
        file.write("# edited\n")
    assert result(**checkout) == "searched"
    with closing(sqlite3.connect("own.db")) as cache:
        assert cache.execute("SELECT 1 FROM sqlite_master WHERE name LIKE 'beam%'").fetchone()


@pytest.mark.full
def test_search_settings_are_recorded_and_get_time():
    env = {"JITBEAM": "1", "BEAM_UOPS_MAX": "99"}
    meta = lane("tinylane", "--device", "cpu", "copy_f32_1", env=env).meta
    assert meta["config"].items() >= env.items() and meta["sampling"]["timeout_s"] == 900


def test_each_torch_build_has_its_own_folder_in_the_users_cache(monkeypatch):
    def folder():
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", "own")
        keep_tuning_apart()
        return Path(os.environ["TORCHINDUCTOR_CACHE_DIR"])

    folders = [folder(), folder()]
    monkeypatch.setattr("torch.version.git_version", "another")
    folders.append(folder())
    monkeypatch.setenv("TORCHINDUCTOR_MAX_AUTOTUNE", "1")
    folders.append(folder())
    assert folders[0] == folders[1] and len(set(folders)) == 3
    assert {own.parent.name for own in folders} == {"own"}


@pytest.mark.full
def test_no_kernel_goes_into_the_users_cache_without_its_build():
    ran = lane(
        "tinylane", "--device", "cpu", "softmax_f32_8x8", env={"CACHEDB": f"{Path.cwd()}/own.db"}
    )
    with closing(sqlite3.connect("own.db")) as cache:
        tables = [
            name for (name,) in cache.execute("SELECT name FROM sqlite_master WHERE type='table'")
        ]
        shared = [name for name in tables if not re.search(r"_[0-9a-f]{12}_", name)]
        texts = [str(cache.execute(f"SELECT key FROM '{name}'").fetchall()) for name in shared]
    assert ran.status == 0 and len(tables) > len(shared) and "r_8_8" not in "".join(texts)
