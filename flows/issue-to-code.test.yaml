cases:
  the reviewer's problems go into a second round:
    inputs: {title: Add mean(), body: It takes a list.}
    replies:
      work/write: ["```python\nmean = 1\n```", "```python\nmean = 2\n```"]
      work/review:
        - data: {problems: [It fails on an empty list.], approved: false}
        - data: {problems: [], approved: true}
    expect:
      output: {contains: mean = 2}
      steps:
        work[2]/write: {prompt: {contains: [It fails on an empty list., mean = 1]}}
  the code is given when no review can be had:
    inputs: {thread: issue-to-code/issue.json}
    replies:
      work/write: "```python\nx = 1\n```"
      work/review: {error: the provider is down}
    expect:
      output: {contains: x = 1}
