id: review-to-fix
name: Changes after a review
description: Asks for the changes that a review calls for (fix), or for the rest of the work (continue).
version: 1
variables:
  mode: {default: fix, description: fix or continue}
  instruction: {required: false, description: what to do now; each mode has a default}
  comments: {required: false, description: the review's comments}
  code: {required: false, description: the code that they are about}
  history: {required: false, description: what was said earlier}
  rules: {required: false, description: the text of the project's config file}
  rules_file: {required: false, description: that file's name}
content: |-
  {% if history -%}
  ## History
  {{ history }}

  {% endif -%}
  {% if code -%}
  ## Code
  {{ code }}

  {% endif -%}
  {% if comments -%}
  ## Review comments
  {{ comments }}

  {% endif -%}
  {% include "project-rules" -%}
  ## Current instruction
  {% if instruction %}{{ instruction }}
  {% elif mode == "continue" %}Carry on with the work, and finish what is still open.
  {% else %}Fix each problem that the review comments raise.
  {% endif %}
  {% if mode == "continue" %}Build on the code as it is, and keep what works.
  {% else %}Change only what the fix needs.
  {% endif -%}
  The current instruction outranks all that was said before it. If the two conflict, follow the instruction, and begin your reply by pointing out the conflict.
  {% include "code-format" %}
