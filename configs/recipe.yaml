# A mix of 30 billion tokens, packed into rows. out/code is a finished output with the same tokenizer.
tokenizer: Qwen/Qwen3-8B
input:
  - dataset: HuggingFaceFW/fineweb-edu
    label: web
    weight: 0.6
    where: score >= 3 and language == "en"
    keep: [id, url]
  - path: books
    weight: 0.15
    text: "{title}\n\n{text}"
    max_epochs: 4
  - path: out/code
    weight: 0.25
max_tokens: 30B
validation: 0.1%
pack: 4096
output: out/pretrain
