inputs: {topic: {type: string}}
models: {default: {model: openai/scripted, temperature: 0}}
steps:
  plan:
    prompt: "Plan a note on {{ inputs.topic }}."
    schema: {type: object, properties: {title: {type: string}}, required: [title]}
  draft: {flow: draft.yaml, with: {title: "{{ steps.plan.data.title }}"}}
  save: {tool: create_file, with: {path: note.txt, content: "{{ steps.plan }}"}, needs: [draft]}
  review:
    prompt: "Review {{ steps.draft.code }} against {{ steps.plan.text }}"
    tools: [read_file]
    needs: [save]
