#!/usr/bin/env bash
# Runs a command beside a one-node SLURM of its own, in a network namespace that has only loopback.
# Needs root, and Debian's slurm-wlm, munge and iproute2.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
  exec unshare --net "$0" --inside "$@"
fi
shift

ip link set lo up
ip address add 127.0.0.2/8 dev lo  # name lookups fail on a host whose only address is 127.0.0.1

state=$(mktemp -d)
chmod 755 "$state"
daemons=()
stop() {
  scancel --user root || true
  kill "${daemons[@]}" || true
  wait
  rm -rf "$state"
}
trap stop EXIT

export SLURM_CONF=$state/slurm.conf
echo CgroupPlugin=cgroup/v1 >"$state/cgroup.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
KillWait=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmdSpoolDir=$state/spool
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=all Nodes=localhost Default=YES MaxTime=INFINITE State=UP
CONF

mungekey --create --keyfile "$state/munge.key"
munged --foreground --force --key-file "$state/munge.key" --socket "$state/munge.socket" \
  --pid-file "$state/munge.pid" --seed-file "$state/munge.seed" &>"$state/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D &>"$state/slurmctld.log" &
daemons+=($!)
slurmd -D -N localhost &>"$state/slurmd.log" &
daemons+=($!)

for _ in $(seq 30); do
  if [ "$(sinfo --noheader --format %t 2>/dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 1
done
echo "SLURM did not start" >&2
tail "$state"/*.log >&2
exit 1
