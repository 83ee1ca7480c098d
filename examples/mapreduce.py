"""Four jobs from the MapReduce paper, on a small crawl or on your own text.

python examples/mapreduce.py [TEXT]
hama run examples/mapreduce.py:word_count --arguments '{"source": "README.md"}' -o counts.csv
"""

import re
import sys
from urllib.parse import urlsplit

import hama_ops as hama

# A page's address, its text, and the pages that it links to.
CRAWL = [
    ("https://a.example/", "Graphs of vertices", ["https://a.example/cg", "https://b.example/"]),
    ("https://a.example/cg", "Loops of resident vertices", ["https://b.example/"]),
    ("https://b.example/", "Blocks of a matrix", ["https://a.example/"]),
]


def words_in(text):
    return re.findall(r"\w+", text.lower())


def word_count(ws, source):
    def words(line):
        if not line:
            hama.count("empty lines")
        for word in words_in(line):
            yield word, 1

    return hama.mapreduce(source, words, sum, combine=sum, workspace=ws)


def reversed_links(ws, pages):
    def links(page):
        url, _, targets = page
        return [(target, url) for target in targets]

    return hama.mapreduce(pages, links, sorted, workspace=ws)


def inverted_index(ws, pages):
    def postings(page):
        url, text, _ = page
        return dict.fromkeys(words_in(text), url)

    return hama.mapreduce(pages, postings, sorted, workspace=ws)


def pages_per_host(ws, pages):
    def host(page):
        yield urlsplit(page[0]).hostname, 1

    return hama.mapreduce(pages, host, sum, combine=sum, workspace=ws)


if __name__ == "__main__":
    with hama.connect() as ws:
        text = sys.argv[1] if len(sys.argv) > 1 else [text for _, text, _ in CRAWL]
        print("most frequent:", word_count(ws, text).top(2))
        print("links to b:", reversed_links(ws, CRAWL).to_dict()["https://b.example/"])
        print("pages with 'vertices':", inverted_index(ws, CRAWL).to_dict()["vertices"])
        print("pages per host:", list(pages_per_host(ws, CRAWL)))
