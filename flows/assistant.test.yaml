cases:
  what is recalled comes before the question:
    inputs: {message: 推荐两种零食}
    now: "2026-03-01T09:00+08:00"
    slots: {recalled: 我对花生过敏}
    replies: {answer: 苹果和米饼。}
    expect:
      steps:
        rewrite: {status: skipped}
        answer:
          prompt: {matches: '(?s)today is 2026-03-01.*我对花生过敏.*推荐两种零食$'}
  it answers when recall is late:
    inputs: {message: Name a snack.}
    slots: {recalled: {status: late}}
    replies: {answer: An apple.}
    expect:
      output: An apple.
      steps:
        answer: {prompt: Name a snack., slots: {recalled: late}}
  a follow-up is rewritten from the recent turns:
    inputs: {message: And the second one?}
    slots:
      recent:
        text: "assistant: Apples or dates."
        fields: {messages: [{role: assistant, content: Apples or dates.}]}
    replies: {rewrite: What about dates?, answer: They are sweet.}
    expect:
      steps:
        rewrite: {prompt: {contains: "assistant: Apples or dates."}}
