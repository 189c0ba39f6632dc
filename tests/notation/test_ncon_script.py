import runpy
from pathlib import Path

from checks import assert_close

import tnad

SCRIPT = Path(__file__).with_name("dmrg_for_ncon.py")


def test_a_script_for_the_ncon_package_needs_only_another_import(tmp_path):
    ported = tmp_path / "ported.py"
    ported.write_text(SCRIPT.read_text().replace("from ncon import", "from tnad import"))
    theirs, ours = runpy.run_path(str(SCRIPT)), runpy.run_path(str(ported))

    assert ours["ncon"] is tnad.ncon is not theirs["ncon"]
    assert_close(ours["energies"], theirs["energies"], 1e-9)
    assert_close(ours["norm"], theirs["norm"])
    assert_close(ours["energies"][-1], -4.258035207283)
