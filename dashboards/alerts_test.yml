# promtool test rules dashboards/alerts_test.yml
# Each alert is checked a minute before it fires, and when it does.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one worker stops answering, and another only restarts
    interval: 1m
    input_series:
      - series: up{job="stream-agent", instance="a"}
        values: 1 1 0x5 1
      - series: up{job="stream-agent", instance="b"}
        values: 1 1 0 0 1x5
      - series: up{job="node", instance="c"}
        values: 0x9
    alert_rule_test:
      - { alertname: StreamAgentWorkerDown, eval_time: 3m }
      - alertname: StreamAgentWorkerDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, instance: a }
            exp_annotations:
              summary: "The worker a does not answer scrapes."
              runbook: docs/runbook.md#streamagentworkerdown
      - { alertname: StreamAgentWorkerDown, eval_time: 8m }

  - name: one worker is down, and then the last one vanishes
    interval: 1m
    input_series:
      - series: up{job="stream-agent", instance="a"}
        values: 0x20
      - series: up{job="stream-agent", instance="b"}
        values: 1 1 1 stale
    alert_rule_test:
      - { alertname: StreamAgentNoWorkers, eval_time: 7m }
      - alertname: StreamAgentNoWorkers
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Prometheus finds no running worker."
              runbook: docs/runbook.md#streamagentnoworkers

  - name: one worker waits for Kafka, while another is recovering
    interval: 1m
    input_series:
      - series: stream_agent_ready{job="stream-agent", instance="a"}
        values: 0x6 1
      - series: stream_agent_ready{job="stream-agent", instance="b"}
        values: 0x9
      - series: stream_agent_partition_ready{job="stream-agent", instance="b", partition="0"}
        values: 0x9
    alert_rule_test:
      - { alertname: StreamAgentWorkerOutsideGroup, eval_time: 4m }
      - alertname: StreamAgentWorkerOutsideGroup
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, instance: a }
            exp_annotations:
              summary: "The worker a cannot reach Kafka or join its group."
              runbook: docs/runbook.md#streamagentworkeroutsidegroup
      - { alertname: StreamAgentWorkerOutsideGroup, eval_time: 7m }

  - name: two workers claim one partition, and none the other
    interval: 1m
    input_series:
      - series: stream_agent_partitions{job="stream-agent", instance="a"}
        values: 2x20
      - series: stream_agent_partition_ready{job="stream-agent", instance="a", partition="0"}
        values: 1x20
      - series: stream_agent_partition_ready{job="stream-agent", instance="b", partition="0"}
        values: 1x20
      - series: stream_agent_partition_ready{job="stream-agent", instance="b", partition="1"}
        values: 1 1 stale _x4 1x9
    alert_rule_test:
      - { alertname: StreamAgentPartitionUnowned, eval_time: 4m }
      - alertname: StreamAgentPartitionUnowned
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent }
            exp_annotations:
              summary: "Partitions without a worker: 1. Their experiments make no decisions."
              runbook: docs/runbook.md#streamagentpartitionunowned
      - { alertname: StreamAgentPartitionUnowned, eval_time: 7m }

  - name: every worker vanishes
    interval: 1m
    input_series:
      - series: stream_agent_partitions{job="stream-agent", instance="a"}
        values: 2 2 stale
      - series: stream_agent_partition_ready{job="stream-agent", instance="a", partition="0"}
        values: 1 1 stale
      - series: stream_agent_partition_ready{job="stream-agent", instance="a", partition="1"}
        values: 1 1 stale
    alert_rule_test:
      - { alertname: StreamAgentPartitionUnowned, eval_time: 4m }
      - alertname: StreamAgentPartitionUnowned
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent }
            exp_annotations:
              summary: "Partitions without a worker: 2. Their experiments make no decisions."
              runbook: docs/runbook.md#streamagentpartitionunowned

  - name: a recovery fails on one worker after another
    interval: 1m
    input_series:
      - series: stream_agent_partition_ready{job="stream-agent", instance="a", partition="0"}
        values: 0 0 0 stale
      - series: stream_agent_partition_ready{job="stream-agent", instance="b", partition="0"}
        values: _x4 0 0 0 1
      - series: stream_agent_partition_ready{job="stream-agent", instance="a", partition="1"}
        values: 0 0 1x9
    alert_rule_test:
      - { alertname: StreamAgentRecoveryStuck, eval_time: 4m }
      - alertname: StreamAgentRecoveryStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent, partition: "0" }
            exp_annotations:
              summary: "Partition 0 has an owner, but is not recovered."
              runbook: docs/runbook.md#streamagentrecoverystuck
      - { alertname: StreamAgentRecoveryStuck, eval_time: 7m }

  - name: a partition is dropped every minute
    interval: 1m
    input_series:
      - series: stream_agent_partition_failures_total{job="stream-agent", instance="a"}
        values: 0+1x20 20x10
    alert_rule_test:
      - { alertname: StreamAgentCommitsFailing, eval_time: 15m }
      - alertname: StreamAgentCommitsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "Workers keep dropping partitions and recovering them."
              runbook: docs/runbook.md#streamagentcommitsfailing
      - { alertname: StreamAgentCommitsFailing, eval_time: 27m }

  - name: lag grows across a handover, and then shrinks
    interval: 1m
    input_series:
      - series: stream_agent_lag_records{job="stream-agent", instance="a", partition="0"}
        values: 0+200x9 stale
      - series: stream_agent_lag_records{job="stream-agent", instance="b", partition="0"}
        values: _x9 1800+200x11 3000-100x9
    alert_rule_test:
      - { alertname: StreamAgentLagGrowing, eval_time: 15m }
      - alertname: StreamAgentLagGrowing
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "The workers are 3.2k records behind, and not catching up."
              runbook: docs/runbook.md#streamagentlaggrowing
      - { alertname: StreamAgentLagGrowing, eval_time: 21m }

  - name: an open transaction upstream holds steps back
    interval: 1m
    input_series:
      - series: stream_agent_settle_delay_seconds{job="stream-agent", instance="a"}
        values: 0+60x12 0
    alert_rule_test:
      - { alertname: StreamAgentSettlingDelayed, eval_time: 10m }
      - alertname: StreamAgentSettlingDelayed
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "Steps wait for unread input, so nothing is learned from them."
              runbook: docs/runbook.md#streamagentsettlingdelayed
      - { alertname: StreamAgentSettlingDelayed, eval_time: 13m }

  - name: a new worker's first scrape already shows the loss
    interval: 1m
    input_series:
      - series: stream_agent_input_lost_total{job="stream-agent", instance="a"}
        values: _ _ 500x70
      - series: stream_agent_input_lost_total{job="stream-agent", instance="b"}
        values: 0x70
    alert_rule_test:
      - { alertname: StreamAgentInputLost, eval_time: 1m }
      - alertname: StreamAgentInputLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent, instance: a }
            exp_annotations:
              summary: "Kafka deleted input before a read it."
              runbook: docs/runbook.md#streamagentinputlost
      - { alertname: StreamAgentInputLost, eval_time: 62m }

  - name: rewards stop, on a deployment that has experiments
    # Off the minute, as Prometheus 2 and 3 differ on a sample at the very start of a range.
    interval: 50s
    input_series:
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="accepted"}
        values: 0+60x6 360x28 420
      - series: stream_agent_experiments{job="stream-agent", instance="a", partition="0"}
        values: 1x40
      - series: stream_agent_rewards_total{job="unused", instance="c", outcome="accepted"}
        values: 0x40
      - series: stream_agent_experiments{job="unused", instance="c", partition="0"}
        values: 0x40
    alert_rule_test:
      - { alertname: StreamAgentRewardsSilent, eval_time: 24m }
      - alertname: StreamAgentRewardsSilent
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent }
            exp_annotations:
              summary: "No experiment is getting rewards."
              runbook: docs/runbook.md#streamagentrewardssilent
      - { alertname: StreamAgentRewardsSilent, eval_time: 32m }

  - name: a tenth of the input is malformed; refused commands do not count
    interval: 1m
    input_series:
      - series: stream_agent_rejections_total{job="stream-agent", instance="a", cause="malformed"}
        values: 0+10x20 200x20
      - series: stream_agent_rejections_total{job="stream-agent", instance="a", cause="refused"}
        values: 0+50x40
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="rejected"}
        values: 0+10x20 200x20
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="accepted"}
        values: 0+90x40
    alert_rule_test:
      - { alertname: StreamAgentRejectionsHigh, eval_time: 15m }
      - alertname: StreamAgentRejectionsHigh
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "10% of the input is rejected."
              runbook: docs/runbook.md#streamagentrejectionshigh
      - { alertname: StreamAgentRejectionsHigh, eval_time: 27m }

  - name: a fifth of the rewards are late, all on one worker
    interval: 1m
    input_series:
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="late"}
        values: 0+10x20 200x20
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="unplayed"}
        values: 0+10x20 200x20
      - series: stream_agent_rewards_total{job="stream-agent", instance="b", outcome="accepted"}
        values: 0+80x40
    alert_rule_test:
      - { alertname: StreamAgentLateRewardsHigh, eval_time: 15m }
      - alertname: StreamAgentLateRewardsHigh
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "20% of the rewards come too late to be learned."
              runbook: docs/runbook.md#streamagentlaterewardshigh
      - { alertname: StreamAgentLateRewardsHigh, eval_time: 27m }

  - name: one experiment falls silent, one is busy, and one has had no requests
    interval: 1m
    input_series:
      - series: stream_agent_rewards_total{job="stream-agent", instance="a", outcome="accepted"}
        values: 0+60x80 4800x30
      - series: stream_agent_experiment_last_reward_timestamp_seconds{job="stream-agent", instance="a", experiment="silent"}
        values: 60x110
      - series: stream_agent_experiment_expects_rewards{job="stream-agent", instance="a", experiment="silent"}
        values: 1x110
      - series: stream_agent_experiment_last_reward_timestamp_seconds{job="stream-agent", instance="a", experiment="busy"}
        values: 0+60x110
      - series: stream_agent_experiment_expects_rewards{job="stream-agent", instance="a", experiment="busy"}
        values: 1x110
      - series: stream_agent_experiment_last_reward_timestamp_seconds{job="stream-agent", instance="a", experiment="unasked"}
        values: 60x110
      - series: stream_agent_experiment_expects_rewards{job="stream-agent", instance="a", experiment="unasked"}
        values: 0x110
    alert_rule_test:
      - { alertname: StreamAgentExperimentSilent, eval_time: 76m }
      - alertname: StreamAgentExperimentSilent
        eval_time: 77m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, experiment: silent }
            exp_annotations:
              summary: "silent gets no rewards, while other experiments do."
              runbook: docs/runbook.md#streamagentexperimentsilent
      - { alertname: StreamAgentExperimentSilent, eval_time: 100m }

  - name: a pin with no end turns a day old, and then moves to another worker
    interval: 1m
    input_series:
      - series: stream_agent_experiment_pin_start_timestamp_seconds{job="stream-agent", instance="a", experiment="gateway", arm="x"}
        values: -86100x7 stale
      - series: stream_agent_experiment_pin_start_timestamp_seconds{job="stream-agent", instance="b", experiment="gateway", arm="x"}
        values: _x8 -86100x4 stale
      - series: stream_agent_experiment_pin_start_timestamp_seconds{job="stream-agent", instance="a", experiment="planned", arm="x"}
        values: -86100x20
      - series: stream_agent_experiment_pin_end_timestamp_seconds{job="stream-agent", instance="a", experiment="planned"}
        values: 86400x20
    alert_rule_test:
      - { alertname: StreamAgentPinForgotten, eval_time: 10m }
      - alertname: StreamAgentPinForgotten
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, experiment: gateway, arm: x }
            exp_annotations:
              summary: "gateway has been pinned to x for over a day."
              runbook: docs/runbook.md#streamagentpinforgotten
      - { alertname: StreamAgentPinForgotten, eval_time: 13m }

  - name: one partition fills up, and one stays at the threshold
    interval: 1m
    input_series:
      - series: stream_agent_experiments_limit{job="stream-agent", instance="a"}
        values: 100x20
      - series: stream_agent_experiments{job="stream-agent", instance="a", partition="0"}
        values: 80 80 90x18
      - series: stream_agent_experiments{job="stream-agent", instance="a", partition="1"}
        values: 80x20
    alert_rule_test:
      - { alertname: StreamAgentExperimentsNearLimit, eval_time: 11m }
      - alertname: StreamAgentExperimentsNearLimit
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, partition: "0" }
            exp_annotations:
              summary: "Partition 0 is at 90% of its cap on experiments."
              runbook: docs/runbook.md#streamagentexperimentsnearlimit

  - name: requests outrun their rewards
    interval: 1m
    input_series:
      - series: stream_agent_experiment_open_steps_limit{job="stream-agent", instance="a", experiment="ads"}
        values: 100x20
      - series: stream_agent_experiment_open_steps{job="stream-agent", instance="a", experiment="ads"}
        values: 80 80 100x12 10
    alert_rule_test:
      - { alertname: StreamAgentOpenStepsNearLimit, eval_time: 11m }
      - alertname: StreamAgentOpenStepsNearLimit
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, experiment: ads }
            exp_annotations:
              summary: "ads is at 100% of step.max_open."
              runbook: docs/runbook.md#streamagentopenstepsnearlimit
      - { alertname: StreamAgentOpenStepsNearLimit, eval_time: 15m }

  - name: one arm stays down through a handover, one has a blip, and one is paused
    interval: 1m
    input_series:
      - series: stream_agent_arm_down{job="stream-agent", instance="a", experiment="e", arm="x"}
        values: 0 1 1 stale
      - series: stream_agent_arm_down{job="stream-agent", instance="b", experiment="e", arm="x"}
        values: _ _ _ 1 1 1 0x5
      - series: stream_agent_arm_down{job="stream-agent", instance="b", experiment="e", arm="y"}
        values: 0 1 0x8
      - series: stream_agent_arm_down{job="stream-agent", instance="b", experiment="e", arm="z"}
        values: 1x10
      - series: stream_agent_arm_pause_start_timestamp_seconds{job="stream-agent", instance="b", experiment="e", arm="z"}
        values: _ 60x9
    alert_rule_test:
      - { alertname: StreamAgentArmDown, eval_time: 3m }
      - alertname: StreamAgentArmDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, experiment: e, arm: x }
            exp_annotations:
              summary: "x is failing in e."
              runbook: docs/runbook.md#streamagentarmdown
      - { alertname: StreamAgentArmDown, eval_time: 8m }

  - name: one alarm stands through a rebalance, and another soon ends
    interval: 1m
    input_series:
      - series: stream_agent_experiment_alarm{job="stream-agent", instance="a", experiment="e", cause="lost_results"}
        values: _ 1 1 stale
      - series: stream_agent_experiment_alarm{job="stream-agent", instance="b", experiment="e", cause="lost_results"}
        values: _ _ _ 1x9 stale
      - series: stream_agent_experiment_alarm{job="stream-agent", instance="b", experiment="e", cause="load_dependent"}
        values: _ 1x4 stale
    alert_rule_test:
      - { alertname: StreamAgentAlarm, eval_time: 10m }
      - alertname: StreamAgentAlarm
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent, experiment: e, cause: lost_results }
            exp_annotations:
              summary: "e has the alarm lost_results, and withholds what that puts in doubt."
              runbook: docs/runbook.md#streamagentalarm
      - { alertname: StreamAgentAlarm, eval_time: 15m }

  - name: an experiment is set aside, and later mended
    interval: 1m
    input_series:
      - series: stream_agent_experiment_set_aside{job="stream-agent", instance="a", experiment="e"}
        values: 0 1x4 0x5
      - series: stream_agent_experiment_set_aside{job="stream-agent", instance="a", experiment="f"}
        values: 0x10
    alert_rule_test:
      - { alertname: StreamAgentExperimentSetAside, eval_time: 2m }
      - alertname: StreamAgentExperimentSetAside
        eval_time: 3m
        exp_alerts:
          - exp_labels: { severity: critical, job: stream-agent, experiment: e }
            exp_annotations:
              summary: "The policy of e raised an error, and steers nothing."
              runbook: docs/runbook.md#streamagentexperimentsetaside
      - { alertname: StreamAgentExperimentSetAside, eval_time: 8m }

  - name: a look-up takes a moment, and a later one is not answered
    interval: 1m
    input_series:
      - series: stream_agent_schemas_awaited{job="stream-agent", instance="a"}
        values: 1 0 1x4 0
    alert_rule_test:
      - { alertname: StreamAgentSchemaRegistryDown, eval_time: 4m }
      - alertname: StreamAgentSchemaRegistryDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, job: stream-agent }
            exp_annotations:
              summary: "A source waits for a schema that the registry does not give."
              runbook: docs/runbook.md#streamagentschemaregistrydown
      - { alertname: StreamAgentSchemaRegistryDown, eval_time: 7m }
