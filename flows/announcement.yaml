version: 1
name: announcement
description: Drafts an announcement, and revises it until a person accepts it.

inputs:
  topic: {type: string, description: what to announce}
  language: {type: string, enum: [English, 中文], default: English, description: the language to write in}

models:
  default: {temperature: 0, max_output_tokens: 300}

steps:
  review:
    repeat:
      max: 5
      until: steps.check.data == 'yes'
      steps:
        draft:
          system: You write announcements of two or three sentences, in {{ inputs.language }}.
          prompt: |-
            Write an announcement of this: {{ inputs.topic }}
            {%- if loop.previous.draft %}

            Your last draft was:
            {{ loop.previous.draft.text }}

            Change it as follows: {{ loop.previous.changes.text }}
            {%- endif %}
        check:
          ask: "Is this ready to send?\n\n{{ steps.draft.text }}"
          schema: {enum: ["yes", "no"]}
        changes:
          when: steps.check.data == 'no'
          ask: What should change?

output: "{{ steps.review.draft.text }}"
