# Conversations in the model's own chat template, with labels for TRL, axolotl or transformers.
input:
  dataset: HuggingFaceH4/ultrachat_200k
  split: train_sft
tokenizer: HuggingFaceTB/SmolLM2-135M-Instruct
output: out/chat
format: arrow
chat:
  max_length: 8192
