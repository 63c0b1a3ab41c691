id: issue-review
name: Review of the code for an issue
description: Asks whether code resolves an issue. The step's schema says how to answer.
version: 1
variables:
  title: {description: the issue's title}
  body: {required: false, description: the issue's text}
  discussion: {required: false, description: earlier comments}
  instruction: {required: false, description: the comment that is being answered}
  code: {description: the reply to review}
  tests: {type: boolean, default: true, description: tests were asked for}
  docs: {type: boolean, default: false, description: documentation was asked for}
  rules: {required: false, description: the text of the project's config file}
  rules_file: {required: false, description: that file's name}
content: |-
  ## Issue: {{ title }}
  {% if body %}{{ body }}
  {% endif %}
  {% if discussion -%}
  ## Earlier discussion
  {{ discussion }}

  {% endif -%}
  {% include "project-rules" -%}
  ## Proposed code
  {{ code }}

  ## Task
  Review the code. List only problems that must be fixed before it can close the issue.
  {% if instruction %}It must meet the latest request: {{ instruction }}
  {% endif %}{% if tests %}It must have tests.
  {% endif %}{% if docs %}It must have documentation.
  {% endif %}Approve it if there are none.
