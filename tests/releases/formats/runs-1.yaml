inputs: {question: {type: string}}
slots:
  hours: {use: file, with: {path: hours.txt}}
  news: {use: file, with: {path: news.txt}, required: false, wait: 5s}
steps:
  answer:
    system: "{{ slots.hours }}{{ slots.news }}"
    prompt: "{{ inputs.question }}"
    tools: [list_files]
