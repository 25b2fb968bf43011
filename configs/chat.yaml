# Conversations with labels, for TRL, axolotl or transformers. Needs the llama extra.
input:
  dataset: HuggingFaceH4/ultrachat_200k
  split: train_sft
tokenizer: llama3.1
output: out/chat
format: arrow
chat:
  max_length: 8192
