"""Protects an archive on a Ray cluster whose machines all see the same two folders.

python examples/ray_archive.py ARCHIVE OUTPUT      (needs: pip install "ray[data]")
"""

import os
import sys
from collections import Counter
from pathlib import Path

import ray

from mirage_sdk import Protector
from mirage_sdk.media.batch import protect_file

FILES_A_BLOCK = 64


class ProtectFile:
    """Each actor loads the networks once. Rows hold paths, as bytes since not all are UTF-8."""

    def __init__(self, archive: Path, output: Path) -> None:
        self._archive, self._output = archive, output
        self._protector = Protector(threads=1)

    def __call__(self, row: dict[str, bytes]) -> dict[str, object]:
        path = Path(os.fsdecode(row["item"]))
        outcome = protect_file(
            self._protector.with_key(), self._archive / path, self._output / path.parent
        )
        return {
            "item": row["item"],
            "status": outcome.status,
            "weak_faces": outcome.weak_faces,
            "error": ascii(outcome.error),
        }


def main(archive: Path, output: Path) -> int:
    if archive == output or archive in output.parents:
        sys.exit("The output must lie outside the archive.")
    paths = [
        os.fsencode(each.relative_to(archive)) for each in archive.rglob("*") if each.is_file()
    ]
    if not paths:
        sys.exit(f"There are no files in {archive}.")
    ray.init(include_dashboard=False)  # joins the cluster at RAY_ADDRESS, or starts a local one
    results = ray.data.from_items(paths, override_num_blocks=len(paths) // FILES_A_BLOCK + 1).map(
        ProtectFile,
        fn_constructor_args=(archive, output),
        compute=ray.data.ActorPoolStrategy(size=int(ray.cluster_resources()["CPU"])),
    )
    counts: Counter[str] = Counter()
    for row in results.iter_rows():
        counts[row["status"]] += 1
        name = ascii(os.fsdecode(row["item"]))
        if row["status"] in ("failed", "no_face"):
            print(f"{name} was not written: {row['status']}, {row['error']}")
        elif row["weak_faces"]:
            print(f"{name} has a face that is only weakly protected")
    print(dict(counts))
    return int(bool(counts["failed"] or counts["no_face"]))


if __name__ == "__main__":
    sys.exit(main(*(Path(argument).resolve() for argument in sys.argv[1:])))
