from tests.harness.processes import ROOT, python


def test_the_example_shows_a_bad_prompt_being_taken_back_and_why(loopsteer_server):
    said = python(ROOT / "examples/canary/run.py", url=loopsteer_server.url, check=True).stdout
    assert "revision 2 taken back by loopsteer:guard" in said
    assert "Why: revision 2 is worse" in said and "score:helpful is 0." in said
