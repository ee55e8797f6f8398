"""A live mandate's state file, as people and programs write it."""

import pytest

from socc.tasks import state_file
from socc.tasks.state_file import latest_row
from socc_models import ProblemError


@pytest.fixture
def read(tmp_path):
    def read(text, states=("wealth", "short rate"), encoding="utf-8"):
        (file := tmp_path / "today.csv").write_bytes(text.encode(encoding))
        row = latest_row(file, states, ["budget"])
        return row and row.values

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "time,wealth,short rate\n0.5,1025.5,0.03\n",
        "time;wealth;short rate\r\n0,5;1.025,50;0,03\r\n",
        "time\twealth\tshort rate\n0.5\t1025.5\t0.03\n",
        "time | wealth | short rate\n0.5 | 1025.5 | 0.03\n",
        'Short_Rate, WEALTH ,Time\n0.03,"$1,025.50",0.5\n',
        "Our fund, day by day\n\ntime,wealth,short rate\n\n0,1000,0.02\n,,\n0.5,1025.5,0.03\n\n\n",
        "Our fund, day by day\n\nTime;Wealth;Short rate\n0;1000;0,02\n;;\n0,5;1025,5;0,03\n",
        "Our fund\nTime;Wealth;Short rate\n0,5;1025,5;0,03\n",
        "time,wealth,short rate\n0.5,1025.5,0.03\n0.25,n/a,0.01\n",
        "time,wealth,short rate\n0.5,1,0.03\ntime,wealth,short rate\n0.5,1025.5,0.03\n",
        "date,time,wealth,short rate,budget,note\n2027-01-08,0.5,1025.5,0.03,,calm\n",
    ],
)
def test_the_same_state_however_it_is_written(read, text, encoding):
    assert read(text, encoding=encoding) == {"time": 0.5, "wealth": 1025.5, "short rate": 0.03}


def test_a_budget_a_bare_header_and_names_that_differ_by_case(read):
    assert read("time,wealth,short rate\n") is None
    assert read("time,s,S,Budget\n0,1.025,2,0.1\n", ["S", "s"]) == {
        "time": 0,
        "S": 2,
        "s": 1.025,
        "budget": 0.1,
    }


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "is empty"),
        ("time,wealth,short rate\n0.25,1,0.02\n0.5,1.1,0.0", "may be half-written"),
        ("time,wealth,short rate\n0.25,1,0.02\n0.5,1.1\n", "row 3, column 'short rate' has ''"),
        ("time,wealth,short rate\n0.25,1,0.02\n,1.1,0.03\n", "row 3, column 'time' has ''"),
        ("time,wealth,short rate\n0.5,#N/A,0.03\n", "column 'wealth' has '#N/A'"),
        ("time,wealth,short rate\n2027-01-08,1,0.03\n", "the time since the mandate began"),
        ("time,wealth,short rate\n0.5,1,3%\n", "a plain number"),
        ("time,wealth,short rate\n0.5,1e999,0.03\n", "too large"),
        ("time,wealth,short rate\n0,5,1,02,0,03\n", "has 6 cells but the header has 3"),
        ("time;wealth;short rate\n1;1,025;0\n", "could be 1025 or 1.025; write it as"),
        ("time,welth,short rate\n0.5,1,0.03\n", "no column 'wealth'.*names time, wealth, short rate"),
        ("0.5,1,0.03\n", "no column 'time'"),
        ("time,wealth,Wealth,short rate\n0.5,1,2,0.03\n", "names 2 columns 'wealth'"),
        ("time,wealth,short rate,budget.tail\n0.5,1,0.03,1\n", "no limit's budget; expected budget"),
    ],
)
def test_a_file_that_leaves_doubt_is_refused(read, text, said):
    with pytest.raises(ProblemError, match=said):
        read(text)


def test_a_file_that_grows_while_it_is_read_is_refused(read, monkeypatch):
    read_text = state_file.read_text

    def finishing(path, limit):
        path.write_text(path.read_text() + "3\n")
        return read_text(path, limit)

    monkeypatch.setattr(state_file, "read_text", finishing)
    with pytest.raises(ProblemError, match="changed while it was read"):
        read("time,wealth,short rate\n0.5,1,0.0")
