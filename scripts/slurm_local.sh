#!/usr/bin/env bash
# A real single-node SLURM on the loopback address, for tests: slurm_local.sh start|stop|env
#
# Needs Debian's slurm-wlm and munge. All its files lie in one scratch folder, and no system
# service is touched. To use it from a shell: eval "$(scripts/slurm_local.sh env)"
set -euo pipefail

folder=${HEADTOHEAD_SLURM:-/tmp/headtohead-slurm-$(id -u)}
port=${HEADTOHEAD_SLURM_PORT:-16817}
export SLURM_CONF=$folder/slurm.conf PATH=$PATH:/usr/sbin

fail() {
    echo "slurm_local.sh: $*" >&2
    exit 1
}

# Prints the daemon's process id, if the one that this script started still runs.
running() {
    local pid
    pid=$(cat "$folder/$1.pid" 2>/dev/null) || return 1
    grep -qaF "$folder/" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

configure() {
    cat >"$SLURM_CONF" <<CONF
ClusterName=headtohead
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=$port
SlurmdPort=$((port + 1))
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/munge
CredType=cred/munge
# A requeued job waits for its old credential to expire.
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
# These need no cgroups, and so work in a container.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=0
KillWait=2
ReturnToService=2
# Room for two jobs of the shipped preset, whatever the machine has.
NodeName=local NodeHostname=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 RealMemory=32768
PartitionName=main Nodes=local Default=YES MaxTime=INFINITE State=UP
CONF
}

start() {
    for program in munged mungekey slurmctld slurmd; do
        command -v $program >/dev/null || fail "$program is missing: apt install slurm-wlm munge"
    done
    # The daemons listen on the address of the machine's name.
    getent -s files ahostsv4 "$(hostname)" | grep -q '^127\.0\.0\.1 ' ||
        fail "/etc/hosts must give $(hostname) the address 127.0.0.1, or SLURM would listen elsewhere"
    stop
    mkdir -m 755 "$folder"
    mkdir "$folder/state" "$folder/spool"
    configure
    mungekey --create --keyfile="$folder/munge.key"
    munged --key-file="$folder/munge.key" --socket="$folder/munge.socket" --origin=127.0.0.1 \
        --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" \
        --seed-file="$folder/munged.seed"
    slurmctld -f "$SLURM_CONF"
    slurmd -f "$SLURM_CONF" -N local
    for _ in $(seq 60); do
        if [[ $(sinfo --noheader --format=%T 2>/dev/null) == idle ]]; then
            echo "SLURM is running. To use it: export SLURM_CONF=$SLURM_CONF"
            return
        fi
        sleep 0.5
    done
    tail -n 5 "$folder"/slurm*.log >&2
    stop
    fail "SLURM did not come up"
}

stop() {
    [[ -d $folder ]] || return 0
    grep -qs '^ClusterName=headtohead$' "$SLURM_CONF" && [[ -O $folder ]] ||
        fail "$folder is not this script's. Set HEADTOHEAD_SLURM to a new folder"
    if running slurmctld >/dev/null; then
        scancel --partition=main || true
        for _ in $(seq 40); do
            [[ -n $(squeue --noheader) ]] || break
            sleep 0.5
        done
    fi
    for daemon in slurmd slurmctld munged; do
        pid=$(running $daemon) || continue
        kill "$pid"
        for _ in $(seq 50); do
            running $daemon >/dev/null || break
            sleep 0.2
        done
        ! running $daemon >/dev/null || kill -9 "$pid"
    done
    rm -rf "$folder"
}

case ${1:-} in
start | stop) "$1" ;;
env) printf 'export SLURM_CONF=%q\n' "$SLURM_CONF" ;;
*) fail "say start, stop or env" ;;
esac
