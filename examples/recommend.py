"""From ratings to each user's best unseen items.

    python examples/recommend.py ratings.parquet picks.parquet [WORKERS]

The ratings, in a file or a folder, have the columns `user`, `item` and `stars`. The picks have
`row` (the user), `column` (the item) and `value` (the score), with each user's best first.
"""

import sys

import hama_ops as hama


def recommend(ws: hama.Workspace, source: str, target: str, rank: int = 20, k: int = 10) -> None:
    # Ids are names even if they are numbers. Of two ratings of one item, the later counts.
    ratings = ws.read_matrix(
        source, row="user", column="item", value="stars", layout="labels", repeats="last"
    )

    # The model keeps the strongest patterns of taste, and can place new users later.
    model = hama.svd(ratings, min(rank, *ratings.shape))
    model.save("tastes")

    # A user's score for an item is a dot product. Only the best k are ever stored.
    users, items = model.transform(ratings), model.v
    picks = hama.similarity(users, items, k=k, metric="dot", exclude=ratings)
    picks.write(target)


if __name__ == "__main__":
    source, target, *workers = sys.argv[1:]
    with hama.connect(workers=int(workers[0]) if workers else None) as ws:
        recommend(ws, source, target)
