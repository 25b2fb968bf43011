# Ten billion tokens of web text from the Hub, shuffled, for llm.c or modded-nanogpt.
input:
  dataset: HuggingFaceFW/fineweb-edu
  name: sample-10BT
tokenizer: gpt2
output: out/fineweb-edu
format: llmc
validation: 0.01
shuffle: true
