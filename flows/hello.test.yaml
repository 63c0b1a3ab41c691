cases:
  the notes and the question reach the model:
    inputs: {question: "How long do I have to return a laptop?"}
    replies: {answer: 30 days.}
    expect:
      output: 30 days.
      steps:
        answer:
          system: {contains: returned within 30 days}
          prompt: How long do I have to return a laptop?
  it does not answer without its notes:
    inputs: {question: When are you open?}
    slots: {notes: {status: failed}}
    expect:
      error: {contains: "slot `notes`"}
