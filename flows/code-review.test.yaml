cases:
  a reply that misses the schema is repaired:
    inputs: {diff: code-review/change.diff, about: Look up a customer.}
    slots: {project: {text: "", fields: {name: null}}}
    replies:
      review: [It looks fine., {data: {findings: []}}]
    expect:
      output: {equals: {findings: []}}
      steps:
        review: {prompt: {contains: [Look up a customer., "+++"]}}
  an empty diff costs no call:
    inputs: {diff: empty.diff}
    slots: {diff: ""}
    expect:
      output: {equals: {findings: []}}
      steps:
        review: {status: skipped}
