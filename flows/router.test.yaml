cases:
  a refund goes to billing:
    inputs: {message: I was charged twice.}
    replies:
      classify: {data: {intent: billing}}
      billing/answer: {data: {reply: I have refunded it., hand_back: false}}
    expect:
      output: I have refunded it.
      steps:
        technical: {status: skipped}
  the session stays with its agent when classifying fails:
    inputs: {message: It still crashes.}
    slots: {current: technical}
    replies:
      classify: {error: the provider is down}
      technical/answer: {data: {reply: Send me the log., hand_back: false}}
    expect:
      output: Send me the log.
