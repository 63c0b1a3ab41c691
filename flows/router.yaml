version: 1
name: router
description: Hands each message to one of several agents, and keeps the session with it.

inputs:
  message: {type: string, description: what to say}

conversation: {input: message}

models:
  default: {temperature: 0}
  small: {temperature: 0}   # follows `default` unless you give --model small=NAME

slots:
  current: {use: notes, with: {name: agent}}
  recent: {use: history, with: {last: 4}, max_tokens: 1000}
  # If the message only carries on, or cannot be classified, the session stays where it is.
  chosen:
    value: >-
      {{ (steps.classify.data.intent if steps.classify.data.intent != "same")
      or slots.current or "general" }}
  answer:
    value: "{{ steps.billing.output or steps.technical.output or steps.general.output }}"
  next:
    value: "{{ none if slots.answer.hand_back else slots.chosen }}"
    publish: {name: agent, scope: session}

steps:
  classify:
    model: small
    required: false
    wait: 2m
    template: route-intent
    with:
      message: "{{ inputs.message }}"
      current: "{{ slots.current }}"
      recent: "{{ slots.recent }}"
      agents:
        billing: invoices, payments, charges, refunds and plans
        technical: errors, crashes, set-up and how to use the product
        general: anything else
    schema:
      type: object
      properties:
        intent: {type: string, enum: [billing, technical, general, same]}
      required: [intent]
      additionalProperties: false
  billing:
    when: slots.chosen == "billing"
    flow: router/billing.yaml
    with: {message: "{{ inputs.message }}"}
  technical:
    when: slots.chosen == "technical"
    flow: router/technical.yaml
    with: {message: "{{ inputs.message }}"}
  general:
    when: slots.chosen == "general"
    flow: router/general.yaml
    with: {message: "{{ inputs.message }}"}

output: "{{ slots.answer.reply }}"
