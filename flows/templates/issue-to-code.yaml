id: issue-to-code
name: Code for an issue
description: Asks for the code that resolves an issue, or for the repair of an earlier attempt.
version: 1
variables:
  title: {description: the issue's title}
  body: {required: false, description: the issue's text}
  labels: {type: array, default: []}
  discussion: {required: false, description: earlier comments}
  instruction: {required: false, description: the comment that is being answered}
  tests: {type: boolean, default: true, description: ask for tests}
  docs: {type: boolean, default: false, description: ask for documentation}
  rules: {required: false, description: the text of the project's config file}
  rules_file: {required: false, description: that file's name}
  attempt: {required: false, description: an earlier reply}
  problems: {type: array, default: [], description: what a review found in that reply}
content: |-
  ## Issue: {{ title }}
  {% if labels %}Labels: {{ labels | join(", ") }}
  {% endif %}{% if body %}{{ body }}
  {% endif %}
  {% if discussion -%}
  ## Earlier discussion
  {{ discussion }}

  {% endif -%}
  {% include "project-rules" -%}
  {% if attempt -%}
  ## Your last attempt
  {{ attempt }}

  ## What the review found
  {% for problem in problems %}- {{ problem }}
  {% else %}- It does not resolve the issue.
  {% endfor %}
  {% endif -%}
  ## Task
  {% if attempt %}Repair your last attempt, so that it resolves the issue.
  {% else %}Write the code that resolves the issue, and nothing beyond it.
  {% endif %}{% if instruction %}The latest request, which outranks the discussion: {{ instruction }}
  {% endif %}{% if tests %}Add tests for the new behaviour.
  {% endif %}{% if docs %}Add documentation for its users.
  {% endif %}{% include "code-format" %}
