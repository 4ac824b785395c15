#!/bin/sh
# An S3 server on port 8333: SeaweedFS, keeping its data in the folder that is given,
# with one bucket, boxnorm.
# It admits clients that have both the cluster's certificate and the keys from prepare.sh.
# Its other parts have no login, and stay on loopback.
set -eu
data=${1:?name a folder for the data}
: "${BOXNORM_TLS:?name the folder from prepare.sh}"
# shellcheck source=/dev/null
. "$BOXNORM_TLS/s3-keys.env"
export WEED_GRPC_CA="$BOXNORM_TLS/ca.pem"
export WEED_GRPC_S3_CERT="$BOXNORM_TLS/node.pem" WEED_GRPC_S3_KEY="$BOXNORM_TLS/node.pem"
(
    until echo s3.bucket.list | weed shell -master=127.0.0.1:9333 | grep -qw boxnorm; do
        echo s3.bucket.create -name boxnorm | weed shell -master=127.0.0.1:9333 || sleep 1
    done
    echo "The bucket boxnorm is ready."
) &
exec weed server -dir="$data" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
    -master.volumeSizeLimitMB=1024 -volume.max=0 \
    -s3 -s3.ip.bind="${BOXNORM_HOST:-127.0.0.1}" -s3.port.iceberg=0 \
    -s3.cert.file="$BOXNORM_TLS/node.pem" -s3.key.file="$BOXNORM_TLS/node.pem" \
    -s3.cacert.file="$BOXNORM_TLS/ca.pem" -s3.tlsVerifyClientCert
