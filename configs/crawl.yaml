# A local crawl and a Hub dataset as one corpus, for Megatron. Needs the llama extra.
input:
  - path: crawl/**/*.jsonl.zst
    field: content
  - dataset: wikimedia/wikipedia
    name: 20231101.en
tokenizer: llama3
output: out/crawl
format: megatron
shard_tokens: 1B
on_error: skip
