"""Public data sets by name. Each is fetched from its publisher, checked, and cached."""

import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from boxnorm.errors import InputError

log = logging.getLogger("boxnorm")

GROUPLENS = "https://files.grouplens.org/datasets/movielens"
EIGENTASTE = "https://eigentaste.berkeley.edu/dataset/archive"

MOVIELENS_TERMS = (
    "MovieLens, from GroupLens Research at the University of Minnesota, is for research with "
    "acknowledgement. Commercial use needs their permission; for redistribution see the archive's "
    'README. Cite Harper and Konstan, "The MovieLens Datasets: History and Context", 2015.'
)
JESTER_TERMS = (
    "Jester, from Ken Goldberg at UC Berkeley, is free for research with acknowledgement. Cite "
    'Goldberg, Roeder, Gupta and Perkins, "Eigentaste: A Constant Time Collaborative Filtering '
    'Algorithm", 2001.'
)


@dataclass(frozen=True)
class Published:
    """A zip archive, the file of ratings in it, and how that is laid out."""

    url: str
    checksum: str
    member: str
    terms: str
    layout: dict[str, Any] = field(default_factory=dict)

    def fetch(self) -> Path:
        """The path of the ratings inside the cached archive."""
        import pooch

        log.warning(self.terms)
        cache = Path(os.environ.get("BOXNORM_CACHE") or pooch.os_cache("boxnorm"))
        name = self.url.rpartition("/")[2]
        mirror = os.environ.get("BOXNORM_MIRROR")
        url = f"{mirror.rstrip('/')}/{name}" if mirror else self.url
        if not (cache / name).exists():
            log.info(f"downloading {url} to {cache}")
        pooch.get_logger().setLevel(logging.ERROR)
        try:
            download = pooch.HTTPDownloader(timeout=15)
            return Path(
                pooch.retrieve(url, self.checksum, name, cache, downloader=download), self.member
            )
        except ValueError:
            raise InputError(
                f"what {url} sent does not have the checksum {self.checksum}"
            ) from None
        except OSError as error:
            status = getattr(getattr(error, "response", None), "status_code", type(error).__name__)
            raise InputError(
                f"cannot download {url} ({status}); put that file in {cache}, or give a file's path"
            ) from None


def movielens(name: str, md5: str, member: str) -> Published:
    return Published(f"{GROUPLENS}/{name}.zip", f"md5:{md5}", member, MOVIELENS_TERMS)


def jester(part: int, sha256: str) -> Published:
    url, member = f"{EIGENTASTE}/jester_dataset_1_{part}.zip", f"jester-data-{part}.xls"
    layout = {"wide": True, "missing": 99.0, "drop_column": ["1"]}
    return Published(url, f"sha256:{sha256}", member, JESTER_TERMS, layout)


CATALOG = {
    "ml-100k": movielens("ml-100k", "0e33842e24a9c977be4e0107933c0723", "ml-100k/u.data"),
    "ml-1m": movielens("ml-1m", "c4d9eecfca2ab87c1945afe126590906", "ml-1m/ratings.dat"),
    "ml-10m": movielens("ml-10m", "ce571fd55effeba0271552578f2648bd", "ml-10M100K/ratings.dat"),
    "ml-20m": movielens("ml-20m", "cd245b17a1ae2cc31bb14903e1204af3", "ml-20m/ratings.csv"),
    "ml-25m": movielens("ml-25m", "6b51fb2759a8657d3bfcbfc42b592ada", "ml-25m/ratings.csv"),
    "ml-32m": movielens("ml-32m", "d472be332d4daa821edc399621853b57", "ml-32m/ratings.csv"),
    "jester1": jester(1, "cb7841756ded125b15f3d95c9f8241224065e96354c132a46ae4214deeab7615"),
    "jester2": jester(2, "4d312fd824d8c8cb2c9c952a7b1fb7c00d1f5fd3ece370f7285aa701d371748b"),
    "jester3": jester(3, "7f548d3762d3506cf7cd37d8cb9e3adb67984a7da7aa2d2096d5e0b1b884758d"),
}
