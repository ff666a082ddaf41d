"""Two versions of a package are two builds, however late a lane imports it."""

from pathlib import Path

from collate import load
from support.programs import ROOT, lane, write_lane

LATE = """
import importlib
put_off, by_name = deferred("putoff"), "late"

@lane.kernel("reduce")
def reduce(x):
    return x.sum() * put_off.ONE * importlib.import_module(by_name).ONE
"""


def test_a_late_package_has_its_version_in_the_rows():
    script = write_lane(LATE)
    for version in ("1.0", "2.0"):
        folder = Path(version, "site-packages").resolve()
        (folder / "other_name-3.1.dist-info").mkdir(parents=True)
        (folder / "other_name-3.1.dist-info/RECORD").write_text("putoff.py,,\n")
        (folder / "putoff.py").write_text("ONE = 1")
        (folder / "late.py").write_text(f"ONE, __version__ = 1, {version!r}")
        ran = lane(script, "reduce_f32_9", env={"PYTHONPATH": f"{ROOT / 'lanes'}:{folder}"})
        assert ran.meta["packages"] == {"putoff": "3.1"}
        assert ran.rows[1]["loaded_code"] == {"late": version}
        Path(f"{version}.jsonl").write_text(ran.out)
    assert len(load(".").columns) == 2
