version: 1
name: code-review
description: Reviews a diff for correctness, security, performance and design, as checked JSON.

inputs:
  diff: {type: file, description: "a unified diff, as in `git diff | ctxflow run ... -i diff=@-`"}
  about: {type: string, required: false, description: what the change is for}

models:
  default: {temperature: 0}

slots:
  project: {use: project_config}
  diff: {use: file, with: {path: "{{ inputs.diff }}"}}

steps:
  review:
    when: slots.diff | trim
    system: You are an exacting code reviewer.
    template: code-review
    with:
      diff: "{{ slots.diff }}"
      about: "{{ inputs.about }}"
      rules: "{{ slots.project }}"
      rules_file: "{{ slots.project.name }}"
    max_output_tokens: 3000
    schema:
      type: object
      properties:
        findings:
          type: array
          maxItems: 10
          items:
            type: object
            properties:
              category: {type: string, enum: [correctness, security, performance, design]}
              severity: {type: string, enum: [high, medium, low]}
              path: {type: string}
              line: {type: integer}
              problem: {type: string}
              suggestion: {type: string}
            required: [category, severity, path, line, problem, suggestion]
            additionalProperties: false
      required: [findings]
      additionalProperties: false

output:
  findings: "{{ steps.review.data.findings | default([]) }}"
