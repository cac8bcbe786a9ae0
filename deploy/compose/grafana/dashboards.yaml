apiVersion: 1
providers:
  - name: stream-agent
    type: file
    options:
      path: /etc/grafana/dashboards
