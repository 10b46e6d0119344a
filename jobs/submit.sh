#!/usr/bin/env bash
# Run a riskscale command on an existing Dask cluster, and run it again after an outage (exit status 1).
#   submit.sh ADDRESS|SCHEDULER_FILE COMMAND [ARGS]
#   submit.sh tcp://scheduler:8786 audit --config job.toml
# ATTEMPTS (default: 5) limits the runs, and PAUSE (default: 30) is the seconds between them.
set -u
attempts=${ATTEMPTS:-5} pause=${PAUSE:-30}
if (($# < 2)) || [[ ! $attempts =~ ^[1-9][0-9]*$ || ! $pause =~ ^[0-9]+$ ]]; then
    sed -n '2,5s/^# //p' "$0" >&2
    exit 2
fi

# Bash holds back a signal while a foreground command runs, so commands run in the background.
trap 'kill $(jobs -p) 2>/dev/null; wait; exit 1' TERM INT

for ((attempt = 1; ; attempt++)); do
    riskscale "${@:2}" --scheduler "$1" &
    wait $!
    status=$?
    if ((status != 1 || attempt == attempts)); then
        exit "$status"
    fi
    echo "Attempt $attempt of $attempts failed. Trying again in $pause s." >&2
    sleep "$pause" &
    wait $!
done
