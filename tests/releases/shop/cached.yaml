name: cached
plugins: [shop.py]
models: {default: {model: openai/scripted, api_base: "http://model.invalid"}}
slots:
  stock: {use: stock, with: {item: tea}, cache: true}
steps:
  advert: {prompt: "Advertise {{ slots.stock }}", cache: true}
  confirm: {prompt: "Reserve {{ slots.stock.rows[0].item }}", tools: [reserve]}
output: {advert: "{{ steps.advert }}", confirm: "{{ steps.confirm }}"}
