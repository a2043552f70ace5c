"""The guide's commands and Python run as written, on a small camera and a small budget."""

import re
import shlex
from pathlib import Path

from cameras import simulate

from lensnet.cli.commands import app

GUIDE = (Path(__file__).parent.parent / "docs/training.md").read_text(encoding="utf-8")


def blocks(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL))


def test_the_guide(tmp_path, monkeypatch):
    monkeypatch.chdir(simulate(tmp_path, (24, 32), pairs=16))
    Path("train").rename("pairs")
    Path("psf.png").unlink()
    for line in blocks("sh").replace("--minutes 15", "--steps 2").splitlines():
        app(shlex.split(line)[1:], standalone_mode=False)
    assert {"psf.png", "calibrated.report.png", "camera.report.png", "scores.json"} < {p.name for p in Path().iterdir()}
    names = {}
    exec(blocks("python").replace("minutes=15", "steps=2"), names)
    assert names["picture"].shape == (24, 32, 3)
