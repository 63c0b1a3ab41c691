name: order
plugins: [shop.py]
inputs: {message: {type: string}}
conversation: {input: message}
models: {default: {model: openai/scripted, api_base: "http://model.invalid", temperature: 0}}
slots:
  history: {use: history}
  stock: {use: stock, with: {item: tea}, cache: true}
  news: {use: news, required: false}
steps:
  plan:
    history: slots.history
    prompt: "{{ inputs.message }}\n{{ slots.stock }}{{ slots.news }}"
    schema: {type: object, properties: {items: {type: array}}, required: [items]}
    publish: plan
  label: {flow: label.yaml, with: {items: "{{ steps.plan.data['items'] }}"}}
  confirm: {prompt: "Reserve {{ steps.label }}", tools: [reserve]}
