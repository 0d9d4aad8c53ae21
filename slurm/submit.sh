#!/bin/bash
# Submits an array of shards and the merge that follows it, and prints their two job numbers:
#
#   slurm/submit.sh --partition=short --time=1:00:00 16 out.h5 cube cube.fits --max-components 3
#
# Options of the form --name=value at the start go to sbatch, for both jobs. The same command again
# resumes whatever was cut short.
set -euo pipefail

options=()
while [[ ${1-} == --* ]]; do
    options+=("$1")
    shift
done
if [[ $# -lt 4 || ! $1 =~ ^[1-9][0-9]{0,5}$ ]]; then
    echo "usage: $0 [--SBATCH-OPTION=VALUE ...] SHARDS OUT.h5 cube|survey|search|run INPUT ..." >&2
    exit 2
fi
n_shards=$1 output=$2 scripts=$(dirname -- "$(realpath -- "$0")")
shift 2

submit() {
    # On a federation, --parsable adds ";cluster" to the number.
    sbatch --parsable ${options[@]+"${options[@]}"} "$@" | cut -d ';' -f 1
}
array=$(submit --array="0-$((n_shards - 1))" "$scripts/array.sbatch" "$n_shards" "$@" -o "$output")
# With afterok, one failed shard would leave the merge pending for ever; this way it names the shard.
merge=$(submit --dependency="afterany:$array" "$scripts/merge.sbatch" "$output")
echo "$array $merge"
