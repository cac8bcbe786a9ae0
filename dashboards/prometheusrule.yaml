# Generated from alerts.yml by `python -m dashboards`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: stream-agent
spec:
  groups:
  - name: stream-agent-workers
    rules:
    - alert: StreamAgentWorkerDown
      expr: up{job=~".*stream-agent.*"} == 0
      for: 2m
      labels:
        severity: warning
      annotations:
        summary: The worker {{ $labels.instance }} does not answer scrapes.
        runbook: docs/runbook.md#streamagentworkerdown
    - alert: StreamAgentNoWorkers
      expr: max by (namespace) (max_over_time(up{job=~".*stream-agent.*"}[1d])) unless on (namespace)
        up{job=~".*stream-agent.*"} == 1 or absent(max_over_time(up{job=~".*stream-agent.*"}[1d]))
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Prometheus finds no running worker.
        runbook: docs/runbook.md#streamagentnoworkers
    - alert: StreamAgentWorkerOutsideGroup
      expr: stream_agent_ready == 0 unless on (namespace, job, instance) stream_agent_partition_ready
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: The worker {{ $labels.instance }} cannot reach Kafka or join its group.
        runbook: docs/runbook.md#streamagentworkeroutsidegroup
    - alert: StreamAgentPartitionUnowned
      expr: max by (namespace, job) (max_over_time(stream_agent_partitions[6h])) - ( count by (namespace,
        job) (max by (namespace, job, partition) (stream_agent_partition_ready)) or 0 * max by (namespace,
        job) (max_over_time(stream_agent_partitions[6h])) ) > 0
      for: 3m
      labels:
        severity: critical
      annotations:
        summary: 'Partitions without a worker: {{ $value }}. Their experiments make no decisions.'
        runbook: docs/runbook.md#streamagentpartitionunowned
    - alert: StreamAgentRecoveryStuck
      expr: max by (namespace, job, partition) (max_over_time(stream_agent_partition_ready[2m])) == 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Partition {{ $labels.partition }} has an owner, but is not recovered.
        runbook: docs/runbook.md#streamagentrecoverystuck
    - alert: StreamAgentCommitsFailing
      expr: sum by (namespace, job) (increase(stream_agent_partition_failures_total[5m])) > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Workers keep dropping partitions and recovering them.
        runbook: docs/runbook.md#streamagentcommitsfailing
  - name: stream-agent-input
    rules:
    - alert: StreamAgentLagGrowing
      expr: sum by (namespace, job) (max by (namespace, job, partition) (stream_agent_lag_records)) >
        1000 >= sum by (namespace, job) (max by (namespace, job, partition) (stream_agent_lag_records
        offset 5m))
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The workers are {{ $value | humanize }} records behind, and not catching up.
        runbook: docs/runbook.md#streamagentlaggrowing
    - alert: StreamAgentSettlingDelayed
      expr: max by (namespace, job) (stream_agent_settle_delay_seconds) > 300
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: Steps wait for unread input, so nothing is learned from them.
        runbook: docs/runbook.md#streamagentsettlingdelayed
    - alert: StreamAgentSchemaRegistryDown
      expr: max by (namespace, job) (stream_agent_schemas_awaited) > 0
      for: 3m
      labels:
        severity: warning
      annotations:
        summary: A source waits for a schema that the registry does not give.
        runbook: docs/runbook.md#streamagentschemaregistrydown
    - alert: StreamAgentInputLost
      expr: stream_agent_input_lost_total > 0 unless stream_agent_input_lost_total == stream_agent_input_lost_total
        offset 1h
      labels:
        severity: critical
      annotations:
        summary: Kafka deleted input before {{ $labels.instance }} read it.
        runbook: docs/runbook.md#streamagentinputlost
    - alert: StreamAgentRewardsSilent
      expr: sum by (namespace, job) (rate(stream_agent_rewards_total{outcome="accepted"}[5m])) == 0 and
        sum by (namespace, job) (stream_agent_experiments) > 0
      for: 15m
      labels:
        severity: critical
      annotations:
        summary: No experiment is getting rewards.
        runbook: docs/runbook.md#streamagentrewardssilent
    - alert: StreamAgentRejectionsHigh
      expr: sum by (namespace, job) (rate(stream_agent_rejections_total{cause!="refused"}[10m])) / ( sum
        by (namespace, job) (rate(stream_agent_rejections_total{cause!="refused"}[10m])) + sum by (namespace,
        job) (rate(stream_agent_rewards_total{outcome!="rejected"}[10m])) ) > 0.05
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of the input is rejected.'
        runbook: docs/runbook.md#streamagentrejectionshigh
    - alert: StreamAgentLateRewardsHigh
      expr: sum by (namespace, job) (rate(stream_agent_rewards_total{outcome=~"late|unplayed"}[10m]))
        / sum by (namespace, job) (rate(stream_agent_rewards_total{outcome=~"accepted|late|unplayed"}[10m]))
        > 0.1
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of the rewards come too late to be learned.'
        runbook: docs/runbook.md#streamagentlaterewardshigh
  - name: stream-agent-experiments
    rules:
    - alert: StreamAgentArmDown
      expr: max by (namespace, job, experiment, arm) (max_over_time(stream_agent_arm_down[1m])) == 1 unless
        on (namespace, job, experiment, arm) stream_agent_arm_pause_start_timestamp_seconds
      for: 3m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.arm }} is failing in {{ $labels.experiment }}.'
        runbook: docs/runbook.md#streamagentarmdown
    - alert: StreamAgentAlarm
      expr: max by (namespace, job, experiment, cause) (max_over_time(stream_agent_experiment_alarm[1m]))
        == 1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.experiment }} has the alarm {{ $labels.cause }}, and withholds what that
          puts in doubt.'
        runbook: docs/runbook.md#streamagentalarm
    - alert: StreamAgentExperimentSetAside
      expr: max by (namespace, job, experiment) (max_over_time(stream_agent_experiment_set_aside[1m]))
        == 1
      for: 2m
      labels:
        severity: critical
      annotations:
        summary: The policy of {{ $labels.experiment }} raised an error, and steers nothing.
        runbook: docs/runbook.md#streamagentexperimentsetaside
    - alert: StreamAgentExperimentSilent
      expr: time() - max by (namespace, job, experiment) (stream_agent_experiment_last_reward_timestamp_seconds)
        > 3600 and max by (namespace, job, experiment) (stream_agent_experiment_expects_rewards) == 1
        and on (namespace, job) sum by (namespace, job) (rate(stream_agent_rewards_total{outcome="accepted"}[15m]))
        > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.experiment }} gets no rewards, while other experiments do.'
        runbook: docs/runbook.md#streamagentexperimentsilent
    - alert: StreamAgentPinForgotten
      expr: time() - max by (namespace, job, experiment, arm) (stream_agent_experiment_pin_start_timestamp_seconds)
        > 86400 unless on (namespace, job, experiment) stream_agent_experiment_pin_end_timestamp_seconds
      for: 5m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.experiment }} has been pinned to {{ $labels.arm }} for over a day.'
        runbook: docs/runbook.md#streamagentpinforgotten
    - alert: StreamAgentExperimentsNearLimit
      expr: max by (namespace, job, partition) ( stream_agent_experiments / ignoring (partition) group_left
        stream_agent_experiments_limit ) > 0.8
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Partition {{ $labels.partition }} is at {{ $value | humanizePercentage }} of its cap
          on experiments.
        runbook: docs/runbook.md#streamagentexperimentsnearlimit
    - alert: StreamAgentOpenStepsNearLimit
      expr: max by (namespace, job, experiment) ( stream_agent_experiment_open_steps / stream_agent_experiment_open_steps_limit
        ) > 0.8
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $labels.experiment }} is at {{ $value | humanizePercentage }} of step.max_open.'
        runbook: docs/runbook.md#streamagentopenstepsnearlimit
