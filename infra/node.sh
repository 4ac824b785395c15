#!/usr/bin/env bash
# One process of a cluster. Everything else in this folder starts its processes through this.
#
#     node.sh scheduler [FLAGS]
#     node.sh worker SCHEDULER_ADDRESS [FLAGS]
#     node.sh mlflow [FLAGS]
#
# BOXNORM_HOST   the address to listen on; 127.0.0.1 by default
# BOXNORM_TLS    a folder from `boxnorm certificates`; needed for any other address
# BOXNORM_DASHBOARD   a port for the scheduler's dashboard, on loopback; by default there is none
# MLFLOW_BACKEND_STORE_URI   the database of the role mlflow
set -euo pipefail
role=${1:?name a role: scheduler, worker or mlflow}
shift
host=${BOXNORM_HOST:-127.0.0.1}
protocol=tcp
if [ -n "${BOXNORM_TLS:-}" ]; then
    # shellcheck source=/dev/null
    source "$BOXNORM_TLS/node.env"
    protocol=tls
elif [ "$host" != 127.0.0.1 ]; then
    echo "node.sh: whoever reaches $host could run code here; set BOXNORM_TLS" >&2
    exit 1
fi

# Dask's HTTP port has no login, and listens on every address unless it is told otherwise.
dask_flags=(--protocol "$protocol" --no-dashboard --dashboard-address 127.0.0.1:0)
case $role in
scheduler)
    # A silent worker may be driving a job, which starts again only once that worker is given up.
    export DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL=${DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL:-60s}
    export DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES=10
    if [ -n "${BOXNORM_DASHBOARD:-}" ]; then
        dask_flags+=(--dashboard --dashboard-address "127.0.0.1:$BOXNORM_DASHBOARD")
        # By default any web site that is open in a browser may read the dashboard's live data.
        origins="['127.0.0.1:$BOXNORM_DASHBOARD', 'localhost:$BOXNORM_DASHBOARD']"
        export DASK_DISTRIBUTED__SCHEDULER__DASHBOARD__BOKEH_APPLICATION__ALLOW_WEBSOCKET_ORIGIN=$origins
    fi
    exec dask scheduler --host "$host" "${dask_flags[@]}" "$@"
    ;;
worker)
    # A job's driver should try a dead MLflow server again soon, and not back off for minutes.
    export MLFLOW_HTTP_REQUEST_MAX_RETRIES=${MLFLOW_HTTP_REQUEST_MAX_RETRIES:-1}
    # Dask's profiler keeps an hour of call stacks, which is megabytes for each job.
    export DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED=${DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED:-False}
    # On 0.0.0.0 it is left to find the interface that leads to the scheduler.
    [ "$host" = 0.0.0.0 ] || dask_flags+=(--host "$host")
    exec dask worker "${dask_flags[@]}" "$@"
    ;;
mlflow)
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=
    export MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    flags=(--host "$host" --workers 1)
    if [ "$protocol" = tls ]; then
        # A client is known by its certificate, whatever name it has for this host.
        flags+=(--allowed-hosts '*' --uvicorn-opts)
        flags+=("--ssl-certfile '$BOXNORM_TLS/node.pem' --ssl-ca-certs '$BOXNORM_TLS/ca.pem' --ssl-cert-reqs 2")
    fi
    # A database's URI may hold a password, and every user can read a command line.
    while [ $# -gt 0 ]; do
        case $1 in
        --backend-store-uri=* | --registry-store-uri=*) set -- "${1%%=*}" "${1#*=}" "${@:2}" && continue ;;
        --backend-store-uri) export MLFLOW_BACKEND_STORE_URI=${2:?name a store} && shift ;;
        --registry-store-uri) export MLFLOW_REGISTRY_STORE_URI=${2:?name a store} && shift ;;
        *) flags+=("$1") ;;
        esac
        shift
    done
    exec mlflow server "${flags[@]}"
    ;;
*)
    echo "node.sh: $role is not scheduler, worker or mlflow" >&2
    exit 1
    ;;
esac
