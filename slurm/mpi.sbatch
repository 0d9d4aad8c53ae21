#!/bin/bash
# One linenest command on several nodes, with an MPI rank on each core:
#
#   sbatch --nodes=8 --ntasks-per-node=64 slurm/mpi.sbatch cube cube.fits -o out.h5
#
# Submit it again to resume after a time limit. LINENEST may name the program or a container image.
# Memory is the cluster's default, since sbatch refuses --mem beside --mem-per-cpu. Allow 1G a CPU.
#SBATCH --job-name=linenest
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=32
#SBATCH --time=04:00:00
set -euo pipefail

# pmi2 suits MPICH and its relatives. For Open MPI, export SLURM_MPI_TYPE=pmix.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit "${LINENEST:-linenest}" "$@"
