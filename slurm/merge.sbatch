#!/bin/bash
# Joins the shards of an array, or fails and names those that are missing:
#
#   sbatch --dependency=afterany:ARRAY_ID slurm/merge.sbatch out.h5
#
# LINENEST may name the program or a container image.
# Memory is the cluster's default, since sbatch refuses --mem beside --mem-per-cpu. Allow 1G a CPU.
#SBATCH --job-name=linenest-merge
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=4
#SBATCH --time=02:00:00
set -euo pipefail

exec "${LINENEST:-linenest}" merge "$@" --workers "$SLURM_CPUS_PER_TASK"
