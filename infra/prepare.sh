#!/usr/bin/env bash
# Certificates and fresh passwords for a cluster with its own MLflow and S3 servers.
#
#     prepare.sh FOLDER [HOST]
#
# HOST is the name by which users reach it, localhost by default. They source FOLDER/client.env.
set -euo pipefail
folder=${1:?name a new folder}
host=${2:-localhost}
umask 077
boxnorm certificates "$folder" --host "$host" --host mlflow --host s3
random() { python3 -c 'import secrets; print(secrets.token_hex(20))'; }

echo "export AWS_ACCESS_KEY_ID=$(random) AWS_SECRET_ACCESS_KEY=$(random)" >"$folder/s3-keys.env"
for holder in node client; do
    cat >>"$folder/$holder.env" <<END
source "\$boxnorm_tls/s3-keys.env"
export AWS_CA_BUNDLE="\$(boxnorm_bundle "\${AWS_CA_BUNDLE:-}")"
export FSSPEC_S3="{\"config_kwargs\": {\"client_cert\": \"\$boxnorm_tls/$holder.pem\"}}"
END
done
cat >>"$folder/client.env" <<END
export DASK_SCHEDULER_ADDRESS=tls://$host:8786 MLFLOW_TRACKING_URI=https://$host:5000
export AWS_ENDPOINT_URL=https://$host:8333 BOXNORM_JOBS=s3://boxnorm/jobs
END
cat >"$folder/compose.env" <<END
SECRETS=$(cd "$folder" && pwd)
OWNER=$(id -u):$(id -g)
PYTHON=$(python3 -c 'import sys; print(*sys.version_info[:2], sep=".")')
POSTGRES_PASSWORD=$(random)
END
