id: code-format
name: How to hand over code
description: The closing lines of each template that asks for code.
version: 1
content: |-
  Give each file in full, in a fenced block that names its language, with its path on the line above.
