#!/bin/sh
# Writes the .env file beside compose.yaml, with new random passwords.
set -eu
[ $# -eq 1 ] && [ -d "$1" ] || { echo "Usage: $0 FOLDER_WITH_RECIPES" >&2; exit 2; }
file=$(dirname "$0")/.env
[ ! -e "$file" ] || { echo "$file exists, and the stack's data needs its passwords." >&2; exit 2; }

umask 077
{
    echo "RECIPES='$(cd "$1" && pwd)'"
    echo "# gpu, or no-gpu to train on the CPU."
    echo "COMPOSE_PROFILES=$(command -v nvidia-smi >/dev/null && echo gpu || echo no-gpu)"
    for name in PREFECT_PASSWORD MLFLOW_PASSWORD MLFLOW_SECRET_KEY POSTGRES_PASSWORD S3_SECRET_KEY \
        SERVE_TOKEN; do
        echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')"
    done
} >"$file"
echo "Wrote $file. The passwords for both web pages are in it; the user is admin."
