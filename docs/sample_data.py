"""Write the small, made-up files that the manual's examples read.

python docs/sample_data.py FOLDER
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

GENRES = ["Comedy", "Drama", "Western"]
BASKETS = [
    ["pasta", "pesto", "parmesan"],
    ["tea", "milk", "biscuits"],
    ["nachos", "salsa", "beer"],
    ["flour", "eggs", "sugar"],
    ["rice", "tofu", "ginger"],
    ["bread", "butter", "jam"],
]


def films(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """100 users rate half of 30 films. Each user likes one genre, and is cool about one."""
    user, item = np.indices((100, 30)).reshape(2, -1) + 1
    liking = np.array([1.5, 0, -1.5])[(item - user) % 3]
    stars = np.rint(3 + liking + rng.normal(0, 0.3, 31)[item] + rng.normal(0, 0.4, len(user)))
    table = pd.DataFrame({"user": user, "item": item, "rating": stars.clip(1, 5).astype(int)})
    draw = rng.random(len(table))
    movies = pd.DataFrame({"item": range(1, 31), "genre": GENRES * 10})
    movies.insert(1, "title", movies.genre + " no. " + movies["item"].astype(str))
    return {
        "ratings.csv": table[draw < 0.5],
        "new-ratings.csv": table[(draw >= 0.5) & (draw < 0.52)],
        "test.csv": table[draw > 0.9],
        "pairs.csv": table[draw > 0.9][["user", "item"]].head(3),
        "movies.csv": movies,
    }


def groceries(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """300 customers each buy most of two baskets. A basket's first items are its commonest."""
    lines = [
        (user, item)
        for user in range(1, 301)
        for basket in rng.choice(len(BASKETS), 2, replace=False)
        for item, chance in zip(BASKETS[basket], [0.95, 0.9, 0.5], strict=True)
        if rng.random() < chance
    ]
    clicks = pd.DataFrame(lines, columns=["user", "item"])
    orders = clicks.assign(
        day=rng.integers(1, 29, len(clicks)), quantity=rng.integers(1, 4, len(clicks))
    )
    visitors = pd.DataFrame({"user": [901, 902], "item": ["pasta", "tea"]})
    return {"clicks.csv": clicks, "orders.csv": orders, "visitors.csv": visitors}


def shops(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """30 shops, with 12 days each. A higher price costs the first 15 far more sales."""
    shop = np.repeat(np.arange(1, 31), 12)
    price, day = rng.uniform(1, 4, 360).round(2), rng.choice(["Mon", "Sat"], 360)
    slope = np.where(shop <= 15, -4, -1)
    sales = 20 + slope * (price - 2.5) + 3 * (day == "Sat") + rng.normal(0, 0.5, 360)
    table = pd.DataFrame({"shop": shop, "price": price, "day": day, "sales": sales.round(1)})
    return {"sales.csv": table}


def cameras(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """60 people see 10 sets of 3 cameras. All prefer a low price, and most prefer Sony."""
    person, question, _ = np.indices((60, 10, 3)).reshape(3, -1)
    brand, price = rng.choice(["Canon", "Sony"], 1800), rng.integers(1, 5, 1800)
    utility = rng.normal(1, 1, 60)[person] * (brand == "Sony") - price + rng.gumbel(size=1800)
    chosen = utility == utility.reshape(-1, 3).max(axis=1).repeat(3)
    table = pd.DataFrame({"respondent": person + 1, "question": question + 1, "chosen": 1 * chosen})
    table = table.assign(brand=brand, price=price)
    survey = table[["respondent", "brand", "price"]].assign(rating=(7 + utility).round())
    return {
        "choices.csv": table,
        "survey.csv": survey[question < 3],
        "profiles.csv": pd.DataFrame({"brand": ["Canon", "Sony"], "price": [2, 3]}),
    }


def samples(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """200 plants, with a tenth of their measurements missing."""
    tall = rng.random(200) < 0.5
    size = 3 * tall + rng.normal(0, 0.6, 200)
    table = pd.DataFrame({"kind": np.where(tall, "tall", "dwarf")})
    table["height"] = (40 + 10 * size + rng.normal(0, 2, 200)).round(1)
    table["weight"] = (12 + 3 * size + rng.normal(0, 0.5, 200)).round(1)
    table["batch"] = rng.integers(1, 4, 200)
    holes = np.zeros(table.shape, bool)
    holes[:, :3] = rng.random((200, 3)) < 0.1
    holes[:3, :3] = np.eye(3)
    return {"samples.csv": table.mask(holes)}


def rain(rng: np.random.Generator) -> xr.DataArray:
    """40 stations on 30 days, with half of the readings missing."""
    values = rng.uniform(0, 3, (40, 2)) @ rng.uniform(0, 3, (2, 30)) + rng.normal(0, 0.1, (40, 30))
    values[rng.random(values.shape) < 0.5] = np.nan
    labels = {"station": np.array([f"s{n}" for n in range(40)], object), "day": range(1, 31)}
    return xr.DataArray(values, labels, name="rain")


def write(folder: Path) -> None:
    """Make the folder, which must be new, with the files and a copy of the recipes in conf/."""
    folder.mkdir(parents=True)
    for make in (films, groceries, shops, cameras, samples):
        for name, table in make(np.random.default_rng(0)).items():
            table.to_csv(folder / name, index=False)
    (folder / "in-stock.txt").write_text("pesto\nmilk\nsalsa\njam\n")
    rain(np.random.default_rng(0)).to_zarr(folder / "rain.zarr", consolidated=False)
    shutil.copytree(Path(__file__).parents[1] / "conf", folder / "conf")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="a new folder")
    if (folder := parser.parse_args().folder).exists():
        parser.error(f"{folder} exists already; name a new folder")
    write(folder)
