"""What deploy/helm repeats of other files. `make test-chart` runs the chart itself."""

import re
import tomllib

import pytest
import yaml

from tests.harness.processes import ROOT

HELM = ROOT / "deploy/helm"


def settings(config):
    """The fixed settings of a NATS config, each with the block that it is in."""
    block = None
    for line in config.splitlines():
        if opened := re.fullmatch(r"(\w+) \{", line):
            block = opened[1]
        elif line == "}":
            block = None
        elif setting := re.fullmatch(r"\s*(\w+): ([^$]*)", line):
            yield block, setting[1], yaml.safe_load(setting[2])


@pytest.mark.parametrize(("conf", "values"), [("nats", "nats"), ("sso", "nats-sso")])
def test_the_values_for_nats_have_every_setting_of_our_config(conf, values):
    config = yaml.safe_load((HELM / f"{values}-values.yaml").read_text())["config"]
    wanted = [*settings((ROOT / f"deploy/{conf}.conf").read_text())]
    assert len(wanted) >= 3
    for block, name, value in wanted:
        merged = config.get(block, config)["merge"]
        if block == "authorization":
            merged = merged[block] | merged[block]["auth_callout"]
        assert merged[name] in (value, f"<< {value} >>"), (block, name)


def test_the_chart_and_the_sidecar_are_of_this_release():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    chart = yaml.safe_load((HELM / "loopsteer/Chart.yaml").read_text())
    assert (chart["version"], chart["appVersion"]) == (version, version)
    assert f"image: loopsteer:{version}\n" in (HELM / "gateway-sidecar.yaml").read_text()
