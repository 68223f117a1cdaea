import subprocess
import sys

from tests.harness.processes import ROOT, clean_environment


def test_the_example_shows_a_bad_prompt_being_taken_back_and_why(loopsteer_server):
    command = sys.executable, ROOT / "examples/canary/run.py"
    env = clean_environment(NATS_URL=loopsteer_server.url)
    said = subprocess.check_output(command, env=env, text=True, timeout=60)
    assert "revision 2 taken back by loopsteer:guard" in said
    assert "Why: revision 2 is worse" in said and "score:helpful is 0." in said
