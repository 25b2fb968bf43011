# Run from the root of the repository: pretok run configs/quickstart.yaml
input: configs/sample.jsonl
tokenizer: gpt2
output: out/quickstart
