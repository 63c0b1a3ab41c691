cases:
  the comments and the code reach the model:
    inputs: {comments: Handle an empty list., code: review-to-fix/stats.py}
    replies: {change: "```python stats.py\nx = 1\n```"}
    expect:
      steps:
        change: {prompt: {contains: [Handle an empty list., stats.py]}}
  code that does not parse is sent back:
    inputs: {comments: Rename it.}
    replies:
      change: ["```python\ndef (\n```", "```python\ndef f(): ...\n```"]
    expect:
      output: {contains: def f()}
