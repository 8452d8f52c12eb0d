"""Run the examples in Markdown pages, so that a stale one fails: ``python .ci/examples [PAGE...]``.

Each block runs in this process, in a fresh copy of a folder that holds the files which the manual names.
To save time, models are fitted briefly and chips are small.
"""

import io
import shutil
import sys
import traceback
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import partialmethod
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from blocks import ROOT, blocks_of
from site_folder import prepare

from forage.models.window.fit import Settings


def main(pages: list[Path]) -> int:
    blocks = [block for page in pages for block in blocks_of(page)]
    assert blocks, "no examples were found"
    failures = 0
    brief = patch.object(Settings, "__init__", partialmethod(Settings.__init__, effort=0.05))
    small_demo = patch("forage.synthetic.demo._LABELLED_PX", (1300, 1000))
    with TemporaryDirectory() as scratch, brief, small_demo:
        site = Path(scratch, "site")
        site.mkdir()
        with chdir(site), redirect_stderr(io.StringIO()):
            prepare()
        for number, block in enumerate(blocks):
            said = io.StringIO()
            try:
                with (
                    chdir(shutil.copytree(site, f"{site}{number}")),
                    redirect_stdout(said),
                    redirect_stderr(said),
                ):
                    outcome = block.run()
            except Exception:
                failures += 1
                cause = traceback.format_exc(-2, chain=False)
                outcome = f"FAILED\n{block.text}\n{said.getvalue()[-2000:]}{cause}"
            print(f"{block.place}: {outcome}", flush=True)
    print(f"{failures} of {len(blocks)} examples failed")
    return int(failures > 0)


if __name__ == "__main__":
    manual = [ROOT / "README.md", ROOT / "data/README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    sys.exit(main([Path(name) for name in sys.argv[1:]] or manual))
