import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# The tests' data are small, and would never be spread over a cluster's workers.
os.environ["BOXNORM_ONE_TASK_CELLS"] = "0"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test runs in an empty folder, and tracks nowhere else."""
    monkeypatch.chdir(tmp_path)
    for name in [
        name
        for name in os.environ
        if name.startswith(("MLFLOW_", "AWS_", "BOXNORM_JOBS", "DASK_SCHEDULER"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("BOXNORM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def real_data(pytestconfig):
    if not os.environ.get("BOXNORM_DATA"):
        pytest.skip("BOXNORM_DATA is not set")
    return (pytestconfig.invocation_params.dir / Path(os.environ["BOXNORM_DATA"])).resolve()


@pytest.fixture(scope="session")
def client():
    from boxnorm.execution.dask.connect import local_cluster

    with local_cluster(2) as connected:
        yield connected


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """MLflow takes seconds to lay out a new database, so it is done once."""
    from boxnorm.tracking.tracker import import_mlflow

    path = tmp_path_factory.mktemp("mlflow") / "mlflow.db"
    import_mlflow().MlflowClient(f"sqlite:///{path}").search_experiments()
    return path.read_bytes()


@pytest.fixture
def mlflow_client(empty_database, tmp_path):
    from boxnorm.tracking.tracker import import_mlflow

    (tmp_path / "mlflow.db").write_bytes(empty_database)
    return import_mlflow().MlflowClient(f"sqlite:///{tmp_path / 'mlflow.db'}")


@pytest.fixture
def run(capsys):
    """Runs a command in this process, and returns its status, stdout and stderr."""
    from boxnorm.cli import main

    def run_command(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run_command
