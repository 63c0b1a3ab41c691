cases:
  the sheet and the package reach the model:
    inputs: {request: 写一个工单页面, sheet: excel2admin/工单.xlsx, tree_id: 2}
    replies: {write: "```python\nclass TicketPage: ...\n```"}
    expect:
      steps:
        write:
          system: {contains: "Current package:"}
          prompt: {contains: [写一个工单页面, "31001,打印机经常卡纸,高,007"]}
        save: {status: skipped}
  it goes on when the database is down:
    inputs: {request: Write a page., tree_id: 2}
    slots: {package: {error: connection refused}}
    replies: {write: "```python\npass\n```"}
    expect:
      steps:
        write:
          system: {lacks: "Current package:"}
          slots: {package: failed, table: skipped}
