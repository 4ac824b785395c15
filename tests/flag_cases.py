"""A case for each flag and recipe key. Each is run with and without the part in <...>."""

TRACE = "--norm trace --lam 3 --rank none --pattern 0"
FIT = f"fit r.csv --no-tracking --test test.csv {TRACE}"
BOX = f"{FIT} --norm box --lam 0.1 --k 2 --a 0.01"
CLICKS = (
    "fit clicks.csv --implicit --no-tracking --holdout 0.3 --top 3 --lam 0.1 --k 2 --a 0.1 "
    "--rank 4 --row-weighting 0.2 --col-weighting 0.2 --popularity 0 --count-power 0"
)
TASKS = "fit tasks.csv --no-tracking --task shop --target y --holdout 0.2 --norm trace --lam 3"
CHOICES = "--task person --target chosen"
IMPUTE = "impute holes.csv --norm box --lam 0.1 --k 2 --a 0.01 --rank 3 --shrinkage 1"
UPDATE = "update model test.csv --no-tracking"
COMPLETE = "complete model --out new.zarr"
SWEEP = "sweep sweep.toml --no-tracking"
SUBMIT = "submit sweep.toml --scheduler here"
SIMULATE = "simulate s --rows 30 --cols 20 --cells 200 --rank 2"

READING = [
    "named.csv --col-column q --value-column v <--row-column p>",
    "named.csv --row-column p --value-column v <--col-column q>",
    "named.csv --row-column p --col-column q <--value-column v>",
    "named.csv --row-column p --col-column q --value-column v <--weight-column w>",
    "wide.csv <--wide>",
    "wide.csv --wide <--drop-column 3>",
    "test.csv <--missing 4>",
    "commas.csv <--decimal ,>",
    "ebcdic.csv <--encoding cp037>",
    "gaps.zarr <--absent missing>",
]
READERS = [
    "ingest {} s",
    f"fit {{}} --no-tracking {TRACE}",
    "update model {} --no-tracking",
    "recommend model --test {}",
    "test model {}",
]
CLUSTER = ["<--workers 2>", "--workers 2 <--worker-memory 1GB>", "<--scheduler there>"]
TRACKING = ["<--experiment other>", "<--no-tracking>"]


def each(command, *options):
    return [f"{command} <{option}>" for option in options]


CHANGES = [
    *(reader.format(options) for reader in READERS for options in READING),
    *(f"{start} {end}" for start in (FIT, UPDATE, SWEEP, "resume JOB") for end in CLUSTER),
    *(
        f"{start} {end}"
        for start in (
            "demo",
            f"fit r.csv {TRACE}",
            "update model test.csv",
            "sweep fit.toml",
            SUBMIT,
        )
        for end in TRACKING
    ),
    *each("demo", "--jobs elsewhere"),
    *each("demo --no-tracking", "--json"),
    *each("ingest r.csv s", "--block-cells 100", "--json"),
    *each("ingest tasks.csv s", "--task shop --target y", "--target y --task shop"),
    *(f"{start} {end}" for start in ("ingest test.zarr s", COMPLETE) for end in CLUSTER),
    *(f"ingest r.csv s {end}" for end in CLUSTER),
    *each(COMPLETE, "--json", "--out other.zarr"),
    *each("complete model --out test.zarr", "--overwrite"),
    *each(IMPUTE.replace("holes.csv", "gaps.zarr"), "--absent missing"),
    *each(IMPUTE.replace("holes.csv", "gaps.zarr --missing 0 --out test.zarr"), "--overwrite"),
    *each("prune store", "--keep stored", "--json"),
    *each(FIT, "--norm frobenius", "--lam 5", "--threshold 1", "--tol 0.3", "--refine 0"),
    *each(FIT, "--max-iter 1", "--max-time 1e-9", "--n-jobs 1", "--verbose", "--rank 1"),
    *each(FIT, "--center mean", "--bias-ridge 99", "--precenter rows", "--scale rows"),
    *each(FIT, "--weighting 0", "--pattern 4", "--out new", "--json", "--jobs elsewhere"),
    *each(FIT, "--loss huber"),
    *each(f"{FIT} --loss huber --delta 0.5", "--delta 0.2"),
    *each(FIT, "--row-features sides.csv", "--col-features sides.csv", "--checkpoint-every 0"),
    *each(
        f"fit commas.csv --decimal , --no-tracking --holdout 0.3 {TRACE} --center none", "--no-clip"
    ),
    *each(f"{FIT} --lam 3,5", "--cv 0.3", "--no-refit", "--random-state 1"),
    *each(f"{FIT} --norm elastic-net --gamma 0.1", "--gamma 1"),
    *each(
        f"{FIT} --pattern 4 --row-pattern-strength 1 --col-pattern-strength 1",
        "--row-pattern-strength 3",
        "--col-pattern-strength 3",
    ),
    *each(f"{FIT} --row-features sides.csv --row-feature-strength 1", "--row-feature-strength 3"),
    *each(f"{FIT} --col-features sides.csv --col-feature-strength 1", "--col-feature-strength 3"),
    *each(f"{FIT} --out updated", "--overwrite"),
    *each(f"fit r.csv --no-tracking {TRACE}", "--test test.csv", "--holdout 0.2"),
    *each(f"fit r.csv --no-tracking {TRACE} --holdout 0.2 --out new", "--keep-holdout"),
    *each(
        f"fit timed.csv --no-tracking {TRACE} --holdout 0.2", "--split-by latest", "--time-column w"
    ),
    *each("ingest timed.csv s", "--time-column w"),
    *each("update timed timed.csv --no-tracking", "--time-column w"),
    *each(BOX, "--k 3", "--a 0.05", "--b 0.5"),
    *each(FIT, "--top 3"),
    *each("ingest r.csv s", "--implicit"),
    *each("ingest ones.csv s", "--no-implicit"),
    *each("fit r.csv --no-tracking --norm trace --lam 0.1 --rank 2", "--implicit"),
    *each(f"fit ones.csv --no-tracking {TRACE} --center none", "--no-implicit"),
    *each(CLICKS, "--neighbors 1", "--row-weighting 1", "--col-weighting 1", "--popularity 1"),
    *each(CLICKS, "--count-power 1", "--top 5", "--time-column day"),
    *each(f"{CLICKS} --time-column day --half-life 99", "--half-life 5"),
    *each(
        f"{CLICKS} --col-features sides.csv --col-feature-strength 1", "--col-feature-strength 3"
    ),
    *each(TASKS, "--task g", "--target x0", "--no-fit-intercept", "--no-standardize"),
    *each(TASKS, "--no-center", "--bias-ridge 9", "--intercept-ridge 9", "--kernel rbf"),
    *each(f"{TASKS} --kernel rbf", "--kernel-gamma 2", "--landmarks 5"),
    *each(f"{TASKS} --target g", "--loss logistic"),
    *each(
        SIMULATE,
        "--rows 31",
        "--cols 21",
        "--cells 99",
        "--rank 3",
        "--noise 2",
        "--seed 1",
        "--json",
    ),
    *each(
        "predict model named.csv --row-column p --col-column q",
        "--row-column w",
        "--col-column w",
        "--json",
    ),
    *(
        f"{start} <--out table.csv>"
        for start in (
            "predict model test.csv",
            "recommend model",
            "explain model 1 2",
            "coefficients tasks",
            "partworths tasks",
            "importances tasks",
            "segments tasks",
            "shares tasks tasks.csv",
            "test model test.csv",
            "demo --no-tracking",
            "jobs",
            SWEEP,
        )
    ),
    *(
        f"{start} {end}"
        for start in (
            "predict model test.csv --out table.csv",
            "recommend model --out table.csv",
            "submit fit.toml --no-tracking --here",
        )
        for end in CLUSTER
    ),
    *each("submit fit.toml --no-tracking --scheduler here", "--here"),
    *each("test model test.csv", "--top 3", "--error ndcg", "--baseline sided", "--json"),
    *each("test model test.csv --threshold 0", "--threshold 99"),
    *each("test sided test.csv --baseline model --max-worsening 0", "--max-worsening 9"),
    *each("predict model test.csv", "--interval 0.9"),
    *each(f"{FIT} --out new", "--intervals"),
    *each("predict model ebcdic.csv", "--encoding cp037"),
    *each("predict tasks examples.csv", "--decimal ,"),
    *each("predict tasks tasks.csv", "--task g", "--every-task"),
    *each(f"ingest choices.csv s {CHOICES}", "--choice-set question"),
    *each(f"fit choices.csv --no-tracking {CHOICES} --norm trace --lam 3", "--choice-set question"),
    *each("partworths tasks", "--by-task", "--json", "--out new.csv"),
    *each("importances tasks", "--by-task", "--attribute x=x0,x1", "--json", "--out new.csv"),
    *each("segments tasks", "--clusters 5", "--json", "--out new.csv"),
    *each("shares tasks tasks.csv", "--interval 0.5", "--json", "--out new.csv"),
    *each("shares tasks examples.csv", "--decimal ,"),
    *each("shares tasks ebcdic-tasks.csv", "--encoding cp037"),
    *each("coefficients tasks", "--clusters 2", "--json"),
    *each(
        "recommend model", "--top 1", "--row 1", "--rows ids.txt", "--new new.csv", "--similar 1"
    ),
    *each("recommend model", "--test test.csv", "--include-rated", "--candidates ids.txt"),
    *each("recommend model", "--exclude ids.txt", "--exclude-pairs test.csv", "--json"),
    *each("recommend model --test test.csv", "--relevant 1", "--n-jobs 1"),
    *each("recommend model", "--order prediction", "--relevant 1", "--explain"),
    *each("recommend model", "--labels sides.csv"),
    *each("explain model 1 2", "--top 1", "--labels sides.csv", "--json"),
    *each("explain model 1 2 --labels ebcdic-titles.csv", "--encoding cp037"),
    *each(UPDATE, "--out new", "--test more.csv", "--tol 1e-6", "--n-jobs 1", "--json"),
    *each(f"{UPDATE} --tol 1e-6", "--max-iter 1", "--max-time 1e-9"),
    *each("update model more.csv --no-tracking --out updated", "--overwrite"),
    *each("update model test.csv", "--jobs elsewhere"),
    *each(
        "update sided test.csv --no-tracking",
        "--row-features other-sides.csv",
        "--col-features other-sides.csv",
    ),
    *each(
        "publish model", "--name films", "--run RUN", "--out new", "--experiment other", "--json"
    ),
    *each("publish kernel --out new", "--landmarks"),
    *each("publish model --out new", "--with-history", "--labels sides.csv"),
    *each("publish model --out new --labels ebcdic-titles.csv", "--encoding cp037"),
    *each(IMPUTE, "--out new.csv", "--missing 4", "--drop-column 1", "--json"),
    *each(IMPUTE, "--lam 1", "--k 3", "--a 0.05", "--rank 1", "--shrinkage 0.1", "--cv 0.3"),
    *each(IMPUTE, "--draws 2", "--interval 0.9", "--page holes.html", "--no-round-counts"),
    *each(IMPUTE, "--time-column index", "--categories c0"),
    *each(f"{IMPUTE} --time-column index", "--period 5", "--series c0"),
    *each("impute r.csv --norm trace --lam 1 --nonlinear", "--no-nonlinear"),
    *each(IMPUTE, "--random-state 1", "--n-jobs 1", "--verbose"),
    *each("impute holes.csv --norm trace --lam 1 --rank 3", "--norm frobenius"),
    *each("impute bare.csv --norm trace --lam 1 --rank 2", "--header yes"),
    *each("impute line.csv --norm trace --lam 0.1 --rank 2 --no-clip", "--clip"),
    *each("impute examples.csv --norm trace --lam 1 --rank 2", "--decimal ,"),
    *each("impute ebcdic.csv --norm trace --lam 1 --rank 2", "--encoding cp037"),
    *each(SWEEP, "--data test.csv", "--repeats 2", "--checkpoint-every 0", "--jobs elsewhere"),
    *each(SWEEP, "--n-jobs 1", "--json"),
    *each("sweep sweep.toml", "--fresh"),
    *each(SUBMIT, "--data test.csv", "--repeats 2", "--fresh", "--checkpoint-every 0"),
    *each(SUBMIT, "--jobs elsewhere", "--scheduler there", "--out new", "--json"),
    *each(f"{SUBMIT} --out updated", "--overwrite"),
    *each("report sweep", "--out new.html", "--experiment other", "--jobs elsewhere", "--json"),
    *each("ui", "--port 1234", "--no-browser", "--experiment other", "--jobs elsewhere", "--json"),
    *(
        case
        for start in ("jobs", "logs JOB", "cancel JOB", "resume JOB")
        for case in each(start, "--jobs elsewhere", "--json")
    ),
    *(
        f"{start} <--scheduler there>"
        for start in (
            "jobs --jobs elsewhere",
            "logs JOB --jobs elsewhere",
            "cancel JOB --jobs elsewhere",
        )
    ),
    *each("resume JOB --scheduler there", "--here"),
    *each("resume JOB --here", "--overwrite"),
    *each("certificates keys", "--host example.test", "--days 2", "--json"),
]

# Without the part in <...> the command succeeds. With it, it fails in these words.
REFUSALS = {
    "`time_column`|--time-column": [
        f"fit timed.csv --no-tracking {TRACE} <--time-column w>",
        f"{UPDATE} <--time-column 1>",
    ],
    "would be ignored|needs": [
        *each(FIT, "--cv 0.2", "--no-refit", "--b 1", "--k auto", "--row-feature-strength 1"),
        *each(
            FIT, "--col-feature-strength 1", "--row-pattern-strength 1", "--col-pattern-strength 1"
        ),
        *each(FIT, "--split-by row", "--absent missing"),
        *each("ingest wide.csv s --wide", "--workers 2", "--scheduler there"),
        *each(IMPUTE, "--overwrite", "--absent missing", "--period 5", "--series c0"),
        *each(f"fit r.csv --no-tracking {TRACE}", "--top 3"),
        *each(CLICKS, "--refine 0", "--col-feature-strength 1"),
        *each(f"{FIT} --center mean", "--bias-ridge 1"),
        *each(f"{TASKS} --no-center", "--bias-ridge 1", "--landmarks 5", "--cv 2"),
        *each("recommend model --similar 1", "--include-rated", "--exclude-pairs test.csv"),
        *each("recommend model --similar 1", "--explain", "--order chance", "--relevant 1"),
        *each("recommend model --order prediction", "--explain", "--relevant 1"),
        *each("recommend model --test test.csv", "--explain", "--labels sides.csv"),
        *each("publish tasks --out new", "--with-history", "--labels sides.csv"),
        *each("publish model --run RUN", "--landmarks", "--experiment other"),
        *each(UPDATE, "--jobs elsewhere"),
        *each("test model test.csv", "--max-worsening 0"),
        *each("recommend model --new new.csv --out new.parquet", "--workers 2"),
        *each("recommend model --out table.csv --workers 2", "--n-jobs 1"),
        *each("sweep fit.toml", "--out table.csv"),
        *each(SWEEP, "--fresh"),
        *each(f"{SWEEP} --workers 2", "--n-jobs 1"),
        *each("sweep fit.toml", "--fresh", "--repeats 1"),
    ],
    "is for .* alone": [
        *each(FIT, "--neighbors 5"),
        *each(CLICKS, "--pattern 0", "--loss huber", "--kernel rbf", "--row-features sides.csv"),
    ],
    "not allowed with": each(FIT, "--experiment other"),
    "unrecognized": each("publish model --out new", "--jobs elsewhere"),
    "goes with --workers": each("resume JOB --scheduler there", "--worker-memory 1GB"),
    "did not finish": each("logs JOB", "--follow"),
}

# Recipes, with ; between lines. The keys that `fit` has as flags take their cases from it.
MODEL = 'settings = {norm = "trace", lam = 3, rank = "none", pattern = 0};'
DATA = f'{MODEL} data.source = "r.csv";'
SIMULATED = f"{MODEL} simulation.rows = 20;"
RECIPE_CHANGES = [
    *each(DATA, 'name = "other"', "repeats = 2", "seed = 1", 'error = "mae"', 'split.by = "row"'),
    *each(DATA, "split.train = 0.5"),
    *each(
        'data.source = "r.csv"; [models.trace]; lam = 3; rank = 2; pattern = 0;', "published = 1"
    ),
    *each(f'{DATA} split.by = "folds";', "split.folds = 2"),
    *each(MODEL, 'data.source = "r.csv"', "simulation.rows = 20"),
    *each(SIMULATED, "simulation.cols = 20", "simulation.rank = 1", "simulation.noise = 3"),
    *each(
        "models.trace.lam = 3; simulation.rows = 20; simulation.cols = 10;",
        'simulation.kind = "clusters"',
    ),
    *each(f'{MODEL} split.by = "time"; data.source = "timed.csv";', 'data.time_column = "w"'),
]
RECIPE_REFUSALS = [
    *each(DATA, "split.folds = 5", "models.trace.cv = 0.2", "models.trace.lam = 1"),
    *each(f'{DATA} split.by = "folds";', "split.train = 0.9"),
    *each(
        f"{DATA} fit.holdout = 0.2;", 'error = "mae"', "repeats = 1", "models.trace.published = 1"
    ),
    *each(SIMULATED, 'data.row_features = "sides.csv"', "data.wide = true"),
    *each(
        'data.source = "r.csv"; models.trace = {lam = 3, rank = 2, pattern = 0};',
        "settings.cv = 0.2",
        "settings.row_feature_strength = 1",
        "settings.random_state = 1",
        "settings.n_jobs = 1",
    ),
]
