"""What the app says at the end of a long job."""

import json
import time

import pytest

from forage.app.jobs import Job, Jobs
from forage.diagnostics.label_errors import RECORD

SUSPECT = {"file_from_audit": "../chips/a.json", "window": [40, 30, 20, 20], "message": "Odd"}


@pytest.mark.parametrize(("suspects", "said"), [([], "It doubts no label."), ([SUSPECT], "Press S for each")])
def test_an_audit_offers_suspects_only_if_it_has_some(tmp_path, monkeypatch, suspects, said):
    def audit(*_):
        (tmp_path / "audit").mkdir()
        (tmp_path / "audit" / RECORD).write_text(json.dumps({"suspects": suspects}))
        return True

    monkeypatch.setattr(Job, "_run_command", audit)
    job = Jobs(tmp_path / "chips", []).start("audit", "")
    while job.state == "running":
        time.sleep(0.05)
    result = job.to_dict()["result"]
    assert said in result["notes"][0] and result["has_suspects"] == bool(suspects)
