"""A spoilt file gives a usable result or one `ForageError`, quickly and in little memory.

For a longer or another run: ``FUZZ_CASES=2000 FUZZ_SEED=1 pytest tests/fuzzing``.
"""

import os
import random
import re
import traceback

import pytest

from forage.errors import ForageError
from tests.fuzzing import mutations
from tests.fuzzing.caps import Hang, capped
from tests.fuzzing.samples import SAMPLES

CASES = int(os.environ.get("FUZZ_CASES", 8))
SEED = int(os.environ.get("FUZZ_SEED", 0))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_spoilt_file_is_used_or_refused(name, tmp_path, tmp_path_factory):
    write, mutation = SAMPLES[name]
    file, use = write(tmp_path)
    use()
    sound, faults = file.read_bytes(), {}
    for case in range(CASES):
        rng = random.Random(f"{name} {SEED} {case}")
        spoilt = (mutations.raw if rng.random() < 0.1 else mutation)(sound, rng)
        file.write_bytes(spoilt)
        try:
            with capped():
                use()
        except ForageError:
            pass
        except (Exception, Hang) as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if re.search("/forage/|fuzzing.py|samples.py", frame.filename)]
            place = f"{type(error).__name__} at {ours[-1].filename}:{ours[-1].lineno}"
            if place not in faults:
                (kept := tmp_path_factory.mktemp("fault") / file.name).write_bytes(spoilt)
                faults[place] = f"{place}: {error!s:.100} ({kept})"
    assert not faults, "\n".join(faults.values())
