version: 1
name: hello
description: Answers a question from a folder of notes.

inputs:
  question: {type: string, description: what to ask}

slots:
  notes: {use: knowledge, with: {path: hello/notes}}

steps:
  answer:
    system: |
      Answer briefly, from these notes.

      {{ slots.notes }}
    prompt: "{{ inputs.question }}"
