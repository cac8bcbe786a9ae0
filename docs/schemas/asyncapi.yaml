# Written by generate.py.
asyncapi: 3.0.0
info:
  title: stream-agent
  version: '1'
  description: Read what the agent sends with isolation.level=read_committed.
defaultContentType: application/json
servers:
  local:
    host: localhost:9092
    protocol: kafka
channels:
  rewards:
    address: '{app}.rewards'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      reward:
        payload:
          oneOf:
          - $ref: reward.json
          - $ref: pack.json
        bindings:
          kafka:
            key:
              type: string
              description: The experiment's name.
        headers:
          type: object
          properties:
            stream-agent.sender:
              type: string
              pattern: ^[!-~]{1,64} [0-9]+$
              description: The sender's name, and a number that grows within each
                partition. A record whose number is not above that sender's last is
                a duplicate.
  requests:
    address: '{app}.requests'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      request:
        payload:
          $ref: request.json
        bindings:
          kafka:
            key:
              type: string
              description: The experiment's name.
  control:
    address: '{app}.control'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      command:
        payload:
          $ref: command.json
        bindings:
          kafka:
            key:
              type: string
              description: The experiment's name.
  decisions:
    address: '{app}.decisions'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      decision:
        payload:
          $ref: decision.json
        bindings:
          kafka:
            key:
              type: string
              description: The experiment's name.
        summary: A record with no value says that its experiment has expired.
        headers:
          type: object
          properties:
            stream-agent.packs:
              type: string
              description: It is empty, and says that the worker reads packs.
  audit:
    address: '{app}.audit'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      receipt:
        payload:
          $ref: receipt.json
        bindings:
          kafka:
            key:
              type: string
              description: The experiment's name.
  rejected:
    address: '{app}.rejected'
    parameters:
      app:
        $ref: '#/components/parameters/app'
    messages:
      rejection:
        summary: A record that was not applied, with its own key, value and headers.
        contentType: application/octet-stream
        headers:
          type: object
          properties:
            stream-agent.topic:
              type: string
              description: The topic that the record came from.
            stream-agent.partition:
              type: string
              description: Its partition there.
            stream-agent.offset:
              type: string
              description: Its offset there.
            stream-agent.timestamp:
              type: string
              description: Its timestamp, in milliseconds since 1970.
            stream-agent.cause:
              type: string
              description: Why it was rejected.
              enum:
              - empty
              - too_large
              - too_deep
              - malformed
              - invalid
              - not_finite
              - out_of_range
              - unknown_experiment
              - too_many_experiments
              - unknown_arm
              - unknown_metric
              - wrong_arm
              - future_step
              - not_on_request
              - no_eligible_arm
              - refused
              - impossible
              - fault
              - unmappable
            stream-agent.exception.message:
              type: string
              description: The same in plain words.
            stream-agent.place:
              type: string
              description: If it was one of a pack's rewards, which one, from 0.
            stream-agent.truncated:
              type: string
              description: Its size in bytes, if only its start was kept.
          required:
          - stream-agent.topic
          - stream-agent.partition
          - stream-agent.offset
          - stream-agent.timestamp
          - stream-agent.cause
          - stream-agent.exception.message
operations:
  receiveReward:
    action: receive
    channel:
      $ref: '#/channels/rewards'
  receiveRequest:
    action: receive
    channel:
      $ref: '#/channels/requests'
    reply:
      channel:
        $ref: '#/channels/decisions'
  receiveCommand:
    action: receive
    channel:
      $ref: '#/channels/control'
    reply:
      channel:
        $ref: '#/channels/audit'
  sendDecision:
    action: send
    channel:
      $ref: '#/channels/decisions'
  sendReceipt:
    action: send
    channel:
      $ref: '#/channels/audit'
  sendRejection:
    action: send
    channel:
      $ref: '#/channels/rejected'
components:
  parameters:
    app:
      description: The configured kafka.app_id.
      default: stream-agent
