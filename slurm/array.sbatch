#!/bin/bash
# One shard of a cube, survey or search for each task of an array. It needs no MPI.
#
#   sbatch --array=0-15 slurm/array.sbatch 16 cube cube.fits -o out.h5
#
# The first argument is the number of shards, so that --array=3,7 can repeat just those two.
# slurm/submit.sh submits this with its merge. LINENEST may name the program or a container image.
# Memory is the cluster's default, since sbatch refuses --mem beside --mem-per-cpu. Allow 1G a CPU.
#SBATCH --job-name=linenest-shard
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
set -euo pipefail

shard="${SLURM_ARRAY_TASK_ID:?submit this with --array}/${1:?give the number of shards}"
exec "${LINENEST:-linenest}" "${@:2}" --shard "$shard" --workers "$SLURM_CPUS_PER_TASK"
