"""A frame is written a column at a time, and must give the same file as its rows."""

import numpy as np
import pandas as pd
import pytest

from trajlab import tables


@pytest.mark.parametrize("kept", [None, ["float"]])
@pytest.mark.parametrize("columns", [(), ("absent", "float")])
def test_a_frame_gives_the_same_file_as_its_rows(kept, columns, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "_ROWS_AT_ONCE", 3)
    frame = pd.DataFrame(
        {
            "float": [0.1, -0.0, -3.0, 1e15, np.nan, -np.inf, 1e-300],
            "text": ["=1+1", "", None, "ghp_" + "a1B2" * 9, "a,\nb", "'", "7"],
            "mixed": [np.True_, None, 2.0, np.float32(0.5), "x", 3, False],
            "count": range(7),
            "optional": pd.array([1.0, None, 2.5, 1, 1, 1, 1], "Float64"),
        }
    )
    frame = frame[kept or frame.columns]
    tables.write_masked_table(tmp_path / "frame.csv", frame, columns)
    tables.write_masked_table(tmp_path / "rows.csv", tables.as_rows(frame)[1], columns)
    assert (tmp_path / "frame.csv").read_bytes() == (tmp_path / "rows.csv").read_bytes()
    assert len(tables.read_rows(tmp_path / "frame.csv")) == 7
