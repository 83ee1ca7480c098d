"""### Word count

A MapReduce job that is written in the DAG's own file. Its code travels to the workers with the job,
so they need no copy of this file.
"""

from __future__ import annotations

import re
from datetime import timedelta

from airflow.sdk import DAG, Param

import hama_ops as hama
from hama_ops.airflow.operators import HamaRunOperator

SAMPLE = [
    "A job is a graph of vertices",
    "A loop is one stage of the graph",
    "Workers keep the blocks of a matrix",
]


def count_words(ws: hama.Workspace, source: str | None, shortest: int) -> hama.Pairs:
    def words(line: str) -> list[tuple[str, int]]:
        return [(word, 1) for word in re.findall(r"\w+", line.lower()) if len(word) >= shortest]

    return hama.mapreduce(source or SAMPLE, words, sum, combine=sum, workspace=ws)


with DAG(
    "hama_word_count",
    description="Count the words of text files with MapReduce",
    doc_md=__doc__,
    tags=["hama"],
    is_paused_upon_creation=False,
    default_args={"retries": 2, "retry_delay": timedelta(seconds=10)},
    params={
        "text": Param(
            None,
            type=["string", "null"],
            title="Text",
            description="A file, a folder or a pattern. Empty for a sample.",
        ),
        "shortest": Param(1, type="integer", minimum=1, title="Letters in a word, at least"),
        "result": Param(
            "hama://example/words",
            type="string",
            minLength=1,
            title="Result",
            description="hama://NAME, or a file.",
        ),
    },
):
    HamaRunOperator(
        task_id="count",
        function=count_words,
        arguments={"source": "{{ params.text }}", "shortest": "{{ params.shortest }}"},
        target="{{ params.result }}",
        purpose="word counts",
    )
