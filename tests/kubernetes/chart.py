"""The chart and the sidecar, as Kubernetes objects."""

import subprocess

import yaml

from tests.harness.processes import ROOT

PROGRAMS = ROOT / "build/kubernetes/bin"  # `make test-chart` fetches them
HELM = ROOT / "deploy/helm"
CHART = HELM / "loopsteer"
SIDECAR = yaml.safe_load((HELM / "gateway-sidecar.yaml").read_text())


def helm(*arguments, code=0, **values):
    """Two underscores in the name of a value stand for a dot."""
    settings = [f"--set={name.replace('__', '.')}={value}" for name, value in values.items()]
    done = subprocess.run(
        [PROGRAMS / "helm", *arguments, *settings], capture_output=True, text=True, check=False
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stderr if code else done.stdout


def rendered(**values):
    return [*filter(None, yaml.safe_load_all(helm("template", "loopsteer", CHART, **values)))]


def pods_of(objects):
    return [each["spec"]["template"] for each in objects if "template" in each["spec"]]
