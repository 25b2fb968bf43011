# From S3 to S3 on a running Ray cluster. Needs the llama, ray and s3 extras on every node.
input: s3://my-bucket/text/
tokenizer: llama3
output: s3://my-bucket/tokens
shard_tokens: 1B
ray: auto
work_dir: /shared/pretok
