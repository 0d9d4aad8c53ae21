#!/bin/bash
# A cube on GPUs, with an MPI rank for each card. One card needs no MPI.
#
#   sbatch slurm/gpu.sbatch cube cube.fits -o out.h5
#   sbatch --nodes=2 --ntasks-per-node=4 slurm/gpu.sbatch run galaxy.toml
#
# Cards are asked for by task, the one form that agrees with both --gres and --gpus-per-node.
# It needs the `cuda` extra. Its command line is tested, but it has not run on a card under SLURM.
# Memory is the cluster's default, since sbatch refuses --mem beside --mem-per-cpu. Allow 1G a CPU.
#SBATCH --job-name=linenest-gpu
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00
set -euo pipefail

device=(--device cuda)
if [ "${1:?give a linenest command}" = run ]; then
    device=(--set device=cuda)
fi
# Some versions of srun do not inherit --cpus-per-task.
exec srun --mpi="${SLURM_MPI_TYPE:-pmi2}" --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    "${LINENEST:-linenest}" "$@" "${device[@]}"
