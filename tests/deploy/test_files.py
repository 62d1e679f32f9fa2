"""What cannot run in CI is checked by the validator of its kind, and against Convlet itself."""

import json
import re
import runpy
import shutil
import sysconfig
import tomllib
from pathlib import Path

import pytest
import yaml

from convlet_service.settings import Settings
from tests.data import ROOT
from tests.deploy.tools import DEPLOY, edited, need, run

SCRIPTS = [f"deploy/images/{name}" for name in ("base", "build", "check", "install")]
SCRIPTS += ["deploy/wheels/build"]
SCRIPTS += [f".ci/{path.name}" for path in ROOT.glob(".ci/*") if path.name != "lowest-versions"]
WRITTEN_TO = set(re.findall(r"(?:CACHE_DIR|HF_HOME)=(/\S+)", (ROOT / "Dockerfile").read_text()))
UNIT = DEPLOY / "systemd/convlet.service"
LAME_DUCK, DRAIN = (Settings.model_fields[name].default for name in ("lame_duck", "drain_timeout"))


@pytest.mark.parametrize(
    "command",
    [
        "hadolint Dockerfile",
        "actionlint .github/workflows/ci.yml .github/workflows/release.yml",
        "promtool check config --lint-fatal deploy/prometheus/prometheus.yml",
        "promtool test rules deploy/prometheus/rules_test.yml",
        f"shellcheck --external-sources --source-path=.ci deploy/loadtest/run {' '.join(SCRIPTS)}",
    ],
    ids=lambda command: " ".join(command.split()[:2]),
)
def test_validator_accepts(command):
    run(*command.split())


def test_every_alert_has_a_unit_test():
    alerts = re.findall(r"alert: (\w+)", (DEPLOY / "prometheus/alerts.yml").read_text())
    tested = re.findall(r"alertname: (\w+)", (DEPLOY / "prometheus/rules_test.yml").read_text())
    assert set(alerts) == set(tested)


def test_dashboards_are_what_their_script_writes():
    committed = {path: path.read_text() for path in DEPLOY.glob("grafana/dashboards/*")}
    written = runpy.run_path(str(DEPLOY / "grafana/generate.py"))["files"]()
    assert committed == written, "run: python deploy/grafana/generate.py"


def test_compose_mounts_what_exists_and_waits_for_the_drain():
    config = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")
    services = json.loads(config)["services"]
    volumes = [volume for service in services.values() for volume in service["volumes"]]
    mounts = {v["target"]: Path(v["source"]) for v in volumes if v["type"] == "bind"}
    assert all(source.is_dir() for source in mounts.values())

    provider = yaml.safe_load((DEPLOY / "grafana/provisioning/dashboards/convlet.yaml").read_text())
    assert mounts[provider["providers"][0]["options"]["path"]] == DEPLOY / "grafana/dashboards"
    for name in ("prometheus", "grafana"):
        assert re.search(r":v?\d+\.\d+\.\d+$", services[name]["image"])
    writable = {volume["target"] for volume in services["convlet"]["volumes"]}
    assert writable == WRITTEN_TO
    assert int(services["convlet"]["stop_grace_period"].removesuffix("s")) > LAME_DUCK + DRAIN


def test_kubernetes_base_is_valid_and_waits_for_the_drain(tmp_path):
    manifests = tmp_path / "all.yaml"
    manifests.write_text(run("kustomize", "build", DEPLOY / "kubernetes/base"))
    objects = {item["kind"]: item for item in yaml.safe_load_all(manifests.read_text())}
    report = run("kubernetes-validate", "--strict", manifests)
    assert report.count(" passed for ") == len(objects) == 4

    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    assert pod["terminationGracePeriodSeconds"] > int(variables["CONVLET_LAME_DUCK"]) + DRAIN
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert container["image"] == pod["initContainers"][0]["image"] == f"convlet:{version}"
    assert {mount["mountPath"] for mount in container["volumeMounts"]} == WRITTEN_TO


def test_documented_overlay_monitors_the_pods(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "deploy/kubernetes")
    overlay = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)[1]
    (tmp_path / "kustomization.yaml").write_text(overlay)
    objects = {o["kind"]: o for o in yaml.safe_load_all(run("kustomize", "build", tmp_path))}
    for kind in ("PodMonitor", "PrometheusRule"):
        assert objects[kind]["metadata"]["labels"]["release"] == "my-release"
    pod, monitor = objects["Deployment"]["spec"]["template"], objects["PodMonitor"]["spec"]
    [container] = pod["spec"]["containers"]
    assert container["image"].startswith("registry.example/")
    assert monitor["selector"]["matchLabels"] == pod["metadata"]["labels"]
    assert monitor["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]
    assert pod["metadata"]["labels"][monitor["jobLabel"]] == "convlet"


def test_kubernetes_options_for_grpc_and_tracing_are_valid(tmp_path):
    shutil.copytree(DEPLOY / "kubernetes", tmp_path / "k")
    overlay = "resources: [k/base]\ncomponents: [k/grpc, k/tracing]\n"
    (tmp_path / "kustomization.yaml").write_text(overlay)
    (manifests := tmp_path / "all.yaml").write_text(run("kustomize", "build", tmp_path))
    assert run("kubernetes-validate", "--strict", manifests).count(" passed for ") == 4
    objects = {item["kind"]: item for item in yaml.safe_load_all(manifests.read_text())}
    [container] = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    variables = {variable["name"]: variable["value"] for variable in container["env"]}
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {port["targetPort"] for port in objects["Service"]["spec"]["ports"]} == ports.keys()
    assert int(variables["CONVLET_GRPC_PORT"]) == ports["grpc"]
    assert {"CONVLET_LAME_DUCK", "OTEL_EXPORTER_OTLP_ENDPOINT"} <= variables.keys()


def test_kubernetes_has_the_same_rules():
    files = [DEPLOY / "prometheus" / name for name in ("recording.yml", "alerts.yml")]
    groups = [group for file in files for group in yaml.safe_load(file.read_text())["groups"]]
    rules = yaml.safe_load((DEPLOY / "kubernetes/monitoring/rules.yaml").read_text())
    assert rules["spec"]["groups"] == groups, "run: deploy/kubernetes/monitoring/write_rules.py"


def test_systemd_unit_is_valid_and_waits_for_the_drain(tmp_path):
    need("systemd-analyze")
    unit = tmp_path / UNIT.name
    python = Path(sysconfig.get_path("scripts"), "python3")  # the command only has to exist
    unit.write_text(edited(UNIT, {"/opt/convlet/bin/convlet": python}))
    # An unknown key is only a warning, which leaves the status at 0.
    assert UNIT.name not in run("sh", "-c", 'systemd-analyze verify "$0" 2>&1', unit)
    assert int(re.search(r"TimeoutStopSec=(\d+)", UNIT.read_text())[1]) > LAME_DUCK + DRAIN


def test_every_variable_is_one_that_convlet_reads():
    known = {name.upper() for name in Settings.model_fields} | {"CACHE_DIR"}
    files = [ROOT / "Dockerfile", ROOT / "docs/deploy.md", *DEPLOY.rglob("*")]
    text = "".join(path.read_text() for path in files if path.is_file() and path.suffix != ".pyc")
    assert set(re.findall(r"CONVLET_([A-Z_]+)", text)) <= known


def test_image_holds_the_revisions_that_the_default_model_asks_for():
    held = re.findall(r"--revision (\w+)", (ROOT / "Dockerfile").read_text())
    asked = re.findall(r"\b[0-9a-f]{40}\b", (ROOT / "models/resnet18/model.toml").read_text())
    assert held == asked != []
