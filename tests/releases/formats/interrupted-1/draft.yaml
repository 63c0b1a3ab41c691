inputs: {title: {type: string}}
steps:
  write: {prompt: "Write {{ inputs.title }} as code."}
