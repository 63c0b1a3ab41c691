version: 1
name: issue-to-code
description: Writes the code for an issue, has it reviewed, and repairs it.

inputs:
  title: {type: string, required: false, description: the issue's title; or give `thread`}
  body: {type: string, required: false, description: the issue's text}
  labels: {type: array, required: false}
  discussion: {type: string, required: false, description: earlier comments}
  thread: {type: file, required: false, description: GitHub's JSON of the issue and its comments}
  answering: {type: string, required: false, description: the id of the comment to act on}
  tests: {type: boolean, default: true, description: ask for tests}
  docs: {type: boolean, default: false, description: ask for documentation}
  write: {type: boolean, default: false, description: save the files in the workspace}
  overwrite: {type: boolean, default: false, description: replace files that exist}

models:
  default: {temperature: 0}
  reviewer: {temperature: 0}   # follows `default` unless you give --model reviewer=NAME

slots:
  project: {use: project_config}
  thread:
    use: github_thread
    when: inputs.thread
    with: {file: "{{ inputs.thread }}", answering: "{{ inputs.answering }}"}
  issue:
    value:
      title: "{{ inputs.title or slots.thread.title }}"
      body: "{{ inputs.body or slots.thread.body }}"
      labels: "{{ inputs.labels or slots.thread.labels }}"
      instruction: "{{ slots.thread.current.body }}"
  discussion:
    value: "{{ inputs.discussion or slots.thread.discussion }}"
    required: false
    wait: 30s

steps:
  work:
    repeat:
      max: 3
      until: steps.review.data.approved | default(true)
      on_max: keep
      steps:
        write:
          system: You are a careful software engineer.
          template: issue-to-code
          with:
            <<: &issue
              title: "{{ slots.issue.title }}"
              body: "{{ slots.issue.body }}"
              discussion: "{{ slots.discussion }}"
              instruction: "{{ slots.issue.instruction }}"
              tests: "{{ inputs.tests }}"
              docs: "{{ inputs.docs }}"
              rules: "{{ slots.project }}"
              rules_file: "{{ slots.project.name }}"
            labels: "{{ slots.issue.labels }}"
            attempt: "{{ loop.previous.write.text }}"
            problems: "{{ loop.previous.review.data.problems }}"
          checks:
            - parses: true
        review:
          model: reviewer
          required: false   # if no review can be had, the code is given as it is, with a notice
          wait: 30m
          template: issue-review
          with:
            <<: *issue
            code: "{{ steps.write.text }}"
          schema:
            type: object
            properties:
              problems: {type: array, items: {type: string}, maxItems: 5}
              approved: {type: boolean}
            required: [problems, approved]
            additionalProperties: false
  save:
    when: inputs.write
    tool: save_code
    with: {blocks: "{{ steps.work.write.blocks }}", overwrite: "{{ inputs.overwrite }}"}

output: "{{ steps.work.write.text }}"
