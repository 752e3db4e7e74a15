#!/usr/bin/env bash
# Runs a command against a real one-node SLURM, then removes it. It has two stand-in GPUs, and demands a time limit.
# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
set -euo pipefail

if [ "${1:-}" != --inside ]; then
    [ "$(id -u)" = 0 ] || { echo "SLURM's daemons need root." >&2; exit 1; }
    for program in slurmctld slurmd sbatch munged ip; do
        command -v "$program" >/dev/null ||
            { echo "$program is missing: apt-get install slurmctld slurmd slurm-client munge iproute2" >&2; exit 1; }
    done
    # A network namespace with only loopback: the daemons are unreachable, and the jobs have no network.
    exec unshare --net "$0" --inside "$@"
fi
shift

# Snakemake's job-step plugin drops SLURM_CONF, so the config must lie at the default path.
conf=/etc/slurm
if [ -e $conf/slurm.conf ] || [ -e $conf/gres.conf ]; then
    echo "$conf holds a config already, and this test will not replace it." >&2
    exit 1
fi
work=$(mktemp -d)
daemons=()
clean_up() {
    timeout 10 scancel --user root 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf $conf/slurm.conf $conf/gres.conf "$work"
}
trap clean_up EXIT

ip link set lo up
ip address add 127.0.0.2/8 dev lo
host=$(hostname -s)
chmod 755 "$work"
mkdir -p $conf "$work"/{state,spool}
for number in 0 1; do mknod "$work/gpu$number" c 1 3; done
echo "Name=gpu Type=a100-80gb File=$work/gpu[0-1]" >$conf/gres.conf
cat >$conf/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$host(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$work/munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MinJobAge=36000
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=200000 Gres=gpu:a100-80gb:2 Features=ampere
TaskProlog=$work/prolog
PartitionName=cpu Nodes=ALL Default=YES MaxMemPerNode=40000 State=UP
PartitionName=gpu Nodes=ALL MaxTime=10:00:00 State=UP
EnforcePartLimits=ALL
JobSubmitPlugins=require_timelimit
CONF
# Jobs share this loopback with the tests' stand-in services, so they get addresses at which those refuse.
cat >"$work/prolog" <<'PROLOG'
#!/bin/sh
[ -z "$HF_ENDPOINT" ] || echo "export HF_ENDPOINT=$HF_ENDPOINT/from-node"
[ -z "$OPENAI_BASE_URL" ] || echo "export OPENAI_BASE_URL=${OPENAI_BASE_URL%/v1}/from-node"
PROLOG
chmod +x "$work/prolog"

(umask 077 && head -c 1024 /dev/urandom >"$work/munge.key")
munged --foreground --force --socket="$work/munge.socket" --key-file="$work/munge.key" \
    --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" >"$work/munged.log" 2>&1 &
daemons+=($!)
for _ in $(seq 50); do [ -S "$work/munge.socket" ] || sleep 0.2; done
for daemon in slurmctld slurmd; do
    $daemon -D >"$work/$daemon.log" 2>&1 &
    daemons+=($!)
done
for _ in $(seq 30); do [ "$(sinfo --noheader --format=%T 2>/dev/null)" = idle ] && ready=1 && break || sleep 1; done
[ -n "${ready:-}" ] || { tail "$work"/*.log >&2; exit 1; }

"$@"
