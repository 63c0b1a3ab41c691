inputs: {items: {type: array}}
models: {default: {model: openai/scripted, api_base: "http://model.invalid"}}
steps:
  write: {for_each: inputs.items, concurrency: 1, prompt: "Label {{ item }}"}
