id: project-rules
name: The project's rules
description: A section that other templates include. It is empty if the project has no config file.
version: 1
variables:
  rules: {required: false, description: the text of the project's config file}
  rules_file: {required: false, description: that file's name}
content: |-
  {% if rules or rules_file -%}
  ## Project rules
  These come from {{ rules_file or "the project" }}. Where they differ from your habits, follow them.

  {{ rules }}

  {% endif %}
