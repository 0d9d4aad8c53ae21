#!/bin/bash
# A SLURM cluster of one node, kept in FOLDER. It prints "ready", and ends with its standard input.
#
#   unshare --net tests/cluster/one_node_slurm.sh FOLDER
set -eu
folder=$1
if [ -n "$(ip -oneline address)" ]; then
    echo "The daemons listen on every interface, so start this under unshare --net." >&2
    exit 2
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo fails with 127.0.0.1 alone

mkdir "$folder/state" "$folder/spool"
export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthInfo=socket=$folder/munge.sock
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=node NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000 Gres=gpu:2
PartitionName=all Nodes=node Default=YES
END
echo "Name=gpu File=/dev/null,/dev/zero" > "$folder/gres.conf" # stand-ins for two cards

daemons=()
trap 'kill "${daemons[@]}"; wait' EXIT
mungekey --create --keyfile="$folder/munge.key"
munged --foreground --force --key-file="$folder/munge.key" --socket="$folder/munge.sock" \
    --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" 2> "$folder/munged.log" &
daemons+=($!)
timeout 60 sh -c 'until [ -S "$0" ]; do sleep 0.1; done' "$folder/munge.sock"
slurmctld -Dc > "$folder/slurmctld.log" 2>&1 &
daemons+=($!)
slurmd -Dc -N node > "$folder/slurmd.log" 2>&1 &
daemons+=($!)
timeout 60 sh -c 'until sinfo -ho %t | grep -qx idle; do sleep 0.5; done'
echo ready
cat
scancel --partition=all
