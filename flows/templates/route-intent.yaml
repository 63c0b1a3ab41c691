id: route-intent
name: The intent of a message
description: Asks which agent should take a message. The step's schema says how to answer.
version: 1
variables:
  message: {description: the user's latest message}
  agents: {type: object, description: what each agent handles}
  current: {required: false, description: the agent that has the session}
  recent: {required: false, description: the last few messages}
content: |-
  Choose the intent of the user's message:
  {% for name, handles in agents.items() %}- {{ name }}: {{ handles }}
  {% endfor %}{% if current %}- same: it carries on the talk with {{ current }}, as an answer or a follow-up does
  {% endif %}
  {% if recent -%}
  Recent messages:
  {{ recent }}

  {% endif -%}
  Message: {{ message }}
