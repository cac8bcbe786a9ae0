"""The Grafana dashboards as code. `python -m dashboards` writes the files that are made from it."""
