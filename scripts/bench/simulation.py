"""The real driver on a plan with ten tasks for each file, with an executor that only pretends.

python simulation.py OUTPUT FILES
"""

import pickle
import sys
import time
from concurrent.futures import Future

from pretok.config import check_config
from pretok.executors.scheduler import Executor
from pretok.jobs.planning import describe_tokenizer, make_plan
from pretok.jobs.recipe import Recipe
from pretok.pipeline.encode import encode_task
from pretok.pipeline.lifecycle import execute
from pretok.pipeline.output.changes import files_of
from pretok.pipeline.output.ownership import folders
from pretok.pipeline.work.blocks import Block, Schema
from pretok.pipeline.work.names import Part
from pretok.pipeline.work.pieces import Piece
from pretok.pipeline.work.receipts import Fate, Receipt
from pretok.shards.manifest import Input, InputFile, Shard, Stored
from pretok.sources import tasks
from pretok.sources.tasks import LARGEST
from pretok.tokenizer.loading import load_tokenizer

FILES, TASKS_EACH, DOCUMENTS, LENGTH = int(sys.argv[2]), 10, 15_000, 1000  # 100,000 files make 15 trillion tokens.


class Pretending(Executor):
    workers = 1000

    def submit(self, function, *arguments):
        pickle.dumps((function, arguments))
        if function is encode_task:
            block, fates = (
                Block(Part(arguments[0].key, 0).file("train"), Schema("uint16"), DOCUMENTS, DOCUMENTS * LENGTH),
                {Fate.TRAIN: DOCUMENTS},
            )
            result = [Receipt("0" * 32, True, LARGEST, DOCUMENTS, 0, 0, fates, {"train": block}, {}, None, None)]
        else:
            stem, pieces = arguments
            tokens, index = sum(piece.tokens for piece in pieces), Stored(f"{stem}.index", 0, "0" * 16)
            result = Shard(f"{stem}.npy", 4 * tokens, "0" * 16, tokens // LENGTH, tokens, [index])
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(result)))
        return future

    def start(self, job=None):
        pass

    abandon = close = start


if __name__ == "__main__":
    import numpy as np

    tasks.SMALLEST_REMOTE = LARGEST
    offsets = np.arange(DOCUMENTS + 1) * LENGTH
    Piece.offsets = lambda *_: offsets
    config = check_config({"input": "corpus", "tokenizer": "gpt2", "output": sys.argv[1]})
    tokenizer = load_tokenizer(config.tokenizer)
    plan = make_plan(config, describe_tokenizer(tokenizer, None))
    names = (f"s3://bucket/corpus/part-{number:06d}.parquet" for number in range(FILES))
    plan.inputs = [
        Input({}, None, [InputFile(name, TASKS_EACH * LARGEST, "0" * 32, "parquet", None, True) for name in names])
    ]
    output, work = folders(config)
    job = Recipe(config, plan, output, work, ["corpus"], list(config.input), None, {})
    start = time.perf_counter()
    manifest, _ = execute(job, files_of(plan), Pretending(), overwrite=False)
    assert manifest.counts["read"] >= FILES * TASKS_EACH * DOCUMENTS
    print((time.perf_counter() - start) / (FILES * TASKS_EACH))  # seconds for each task
