"""Writes rules.yaml from deploy/prometheus's rules, which kustomize cannot include by itself."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
SOURCES = [HERE.parents[1] / "prometheus" / name for name in ("recording.yml", "alerts.yml")]
HEAD = """\
# Written by write_rules.py.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: convlet
  labels: {app.kubernetes.io/name: convlet, release: kube-prometheus-stack}
spec:
  groups:
"""

if __name__ == "__main__":
    groups = "".join(source.read_text().removeprefix("groups:\n") for source in SOURCES)
    (HERE / "rules.yaml").write_text(HEAD + groups)
