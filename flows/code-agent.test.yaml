cases:
  agent mode reads a file, then answers:
    inputs: {request: What does app.py do?, language: Go}
    slots: {project: ""}
    replies:
      agent:
        - tool_calls: [{name: read_file, arguments: {path: app.py}}]
        - It prints a greeting.
    tools: {read_file: "print('hello')"}
    expect:
      output: It prints a greeting.
      steps:
        agent: {system: {contains: Write code in Go}, tool_calls: [read_file]}
        ask: {status: skipped}
  ask mode has the project's rules and no tools:
    inputs: {request: Explain closures., mode: ask}
    slots:
      project: {text: Never use tabs., fields: {name: CODEAGENT.md}}
    replies: {ask: They keep their scope.}
    expect:
      steps:
        agent: {status: skipped}
        ask: {system: {contains: [cannot read or change files, Never use tabs.]}}
