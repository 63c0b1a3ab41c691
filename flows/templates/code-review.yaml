id: code-review
name: Review of a diff
description: Asks for findings on a diff. The step's schema says how to answer.
version: 1
variables:
  diff: {description: the change as a unified diff}
  about: {required: false, description: what the change is for}
  rules: {required: false, description: the text of the project's config file}
  rules_file: {required: false, description: that file's name}
content: |-
  {% if about -%}
  ## Purpose
  {{ about }}

  {% endif -%}
  {% include "project-rules" -%}
  ## Diff
  {{ diff | trim }}

  ## Task
  Review the lines that this diff adds or removes, for:
  - correctness: wrong results, unhandled cases, races;
  - security: injection, leaked secrets, missing checks of access;
  - performance: needless work, or work that grows too fast with the input;
  - design: what will make the next change harder.
  Report each real problem once, the most serious first, with its line in the new file. If there is none, report none.
