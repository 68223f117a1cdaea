from tests.harness.processes import ROOT, python


def test_the_runaway_agent_is_stopped_at_its_dollar(loopsteer_server):
    said = python(ROOT / "examples/runaway/run.py", url=loopsteer_server.url, check=True).stdout
    assert "It was stopped: the spend limit conversation ($1.00 for each loop) is reached" in said
    [row] = loopsteer_server.run("usage", "--by", "definition")["rows"]
    assert 1 <= row["cost"] < 1.25
